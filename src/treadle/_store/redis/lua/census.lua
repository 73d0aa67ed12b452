#!lua flags=no-writes
-- Totals that agree unless a key was evicted or deleted. It reads the size of each shelf, and no job.
--include base
--include shelves

local function size(shelf, depth)
  if depth == 0 then
    return call('ZCARD', shelf.key)
  end
  local total = 0
  for _, name in ipairs(members(shelf)) do
    total = total + size(child(shelf, name), depth - 1)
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
local placed = size(READY, 2) + size(UNKNOWN, 2) + size(CLAIMS, 1)
local missing = {
  ['records'] = listed - records,
  ['payloads'] = records - call('HLEN', PREFIX .. 'payload'),
  ['entries in listings'] = records - listed,
  ['places in a queue'] = by_state.pending + by_state.running - placed,
  ['due times'] = by_state.scheduled + by_state.retry - size(FUTURE, 0),
  ['times to prune'] = by_state.completed + by_state.cancelled - size(FINISHED, 0),
}
return encode({ format = meta[1] or nil, jobs = records, missing = missing })
