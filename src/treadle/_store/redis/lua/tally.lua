#!lua flags=no-writes
--include listing

local counts = {}
each_listing(request, function(index, state)
  counts[#counts + 1] = { state, call('ZCARD', index.key) }
end)
return counts
