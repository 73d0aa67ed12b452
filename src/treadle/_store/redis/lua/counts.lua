#!lua flags=no-writes
--include listing

local counts = {}
for _, listing in ipairs(scopes_for(request)) do
  for _, name in ipairs(members(listing)) do
    counts[#counts + 1] = { call('ZCARD', child(listing, name).key), state_queue_task(name) }
  end
end
return counts
