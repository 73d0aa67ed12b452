#!lua flags=no-writes
--include jobs

local deaths, found = causes().deaths(request or OTHERS), {}
for _, name in ipairs(call('ZRANGE', deaths.key, '0', BATCH - 1, 'REV')) do
  local key = child(deaths, name).key
  local first, last = call('ZRANGE', key, '0', '0', 'WITHSCORES')[2], call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]
  found[#found + 1] = first and { name, call('ZCARD', key), first, last }
end
return found
