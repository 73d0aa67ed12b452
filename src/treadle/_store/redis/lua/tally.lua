#!lua flags=no-writes
--include listings

local counts = {}
each_listing(request, function(shelf, state)
  counts[#counts + 1] = { state, call('ZCARD', shelf.key) }
end)
return counts
