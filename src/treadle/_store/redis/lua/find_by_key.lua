#!lua flags=no-writes
-- Returns a batch of the records that have an idempotency key, and the entry after which the next batch starts.

local key, tenant, after = unpack(request, 1, 3)
local name, ids = tenant and key .. SEPARATOR .. tenant or key, {}
local start = '(' .. (after or name .. SEPARATOR)
local entries = call('ZRANGE', PREFIX .. 'by_key', start, '(' .. name .. '\1', 'BYLEX', 'LIMIT', '0', BATCH)
for i, entry in ipairs(entries) do
  ids[i] = string.match(entry, '%z(%Z*)$')
end
return { values_of(PREFIX .. 'jobs', ids), entries[BATCH] or false }
