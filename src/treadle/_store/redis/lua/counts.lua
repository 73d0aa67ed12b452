#!lua flags=no-writes
-- Returns the number of jobs that match a filter, for each state, queue and task.
--include listing

local counts = {}
each_listing(request, function(index)
  counts[#counts + 1] = { call('ZCARD', index.key), state_queue_task(index.name) }
end)
return counts
