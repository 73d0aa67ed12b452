#!lua flags=no-writes
--include indexes

local ids, live = call('ZRANGE', PREFIX .. 'leases', string.format('(%.17g', now), '+inf', 'BYSCORE'), {}
for i, record in ipairs(values_of(PREFIX .. 'workers', ids)) do
  live[i] = { record, call('ZCOUNT', child(CLAIMS, ids[i]).key, '1', '1') }
end
return live
