#!lua flags=no-writes
--include listings
--include quotas

local WAITING = { 'scheduled', 'blocked', 'pending', 'retry' }

local records = {}
for i, name in ipairs(request) do
  local record = quota_of(name)
  local log = record.log
  record.name, record.running, record.waiting, record.submitted = name, tenants().running(name), 0, log.count
  record.reset_in, record.log = log.count > 0 and counting().falls_to(log, log.count - 1) - now or 0, nil
  each_listing({ tenant = name, states = WAITING }, function(shelf)
    record.waiting = record.waiting + call('ZCARD', shelf.key)
  end)
  records[i] = encode(record)
end
return records
