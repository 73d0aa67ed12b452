#!lua flags=no-writes
--include listing
--include quotas

local WAITING = { 'scheduled', 'blocked', 'pending', 'retry' }

local records = {}
for i, name in ipairs(request) do
  local record = quota_of(name)
  local window = record.window
  record.name, record.running, record.waiting, record.submitted = name, tenants().running(name), 0, window.count
  record.reset_in, record.window = window.count > 0 and counting().falls_to(window, window.count - 1) - now or 0, nil
  each_listing({ tenant = name, states = WAITING }, function(index)
    record.waiting = record.waiting + call('ZCARD', index.key)
  end)
  records[i] = encode(record)
end
return records
