#!lua flags=no-writes
-- Compares totals that agree unless a key was evicted or deleted. It reads the size of each index, and no job.
--include listing

local function size(index, depth)
  if depth == 0 then
    return call('ZCARD', index.key)
  end
  local total = 0
  for _, name in ipairs(members(index)) do
    total = total + size(child(index, name), depth - 1)
  end
  return total
end

local listed, by_state = 0, setmetatable({}, { __index = function()
  return 0
end })
for _, listing in ipairs(scopes_for()) do
  for _, name in ipairs(members(listing)) do
    local state, count = state_queue_task(name), size(child(listing, name), 0)
    listed, by_state[state] = listed + count, by_state[state] + count
  end
end

local records = call('HLEN', PREFIX .. 'jobs')
local placed = size(READY, 2) + size(UNKNOWN, 3) + size(root('lanes'), 3) + size(CLAIMS, 1)
local upstream = size(root('dependents'), 0)
local spared = upstream + size(CLAIMS, 1) - by_state.running -- The most that a sweep may have passed over.
local missing = {
  ['records'] = listed - records,
  ['payloads'] = records - call('HLEN', PREFIX .. 'payload'),
  ['entries in listings'] = records - listed,
  ['places in a queue'] = by_state.pending + by_state.running - placed,
  ['due times'] = by_state.scheduled + by_state.retry - size(FUTURE, 0),
  ['times to prune'] = by_state.completed + by_state.cancelled - size(FINISHED, 0) - spared,
  ['ties to upstream jobs'] = by_state.blocked - (upstream > 0 and size(root('upstream'), 0) or 0),
}
return encode({ format = meta[1] or nil, jobs = records, missing = missing })
