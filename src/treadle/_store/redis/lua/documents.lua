-- Schedules, API keys and overrides of limits (K1 to K5).

local writes = require('writes')

local M = {}

local function keys_of(kind)
  return writes.hash(join('documents', kind)), writes.index(join('due', kind))
end

function M.read(request)
  local values, due = keys_of(request.kind)
  local names = request.names or request.soonest and writes.due(due, '+inf', request.soonest)
    or call('HKEYS', values.key)
  local found = {}
  for i, value in ipairs(look_up('HMGET', values.key, names)) do
    found[#found + 1] = value and { names[i], value, call('ZSCORE', due.key, names[i]) } or nil
  end
  return found
end

function M.swap(request)
  local values, due = keys_of(request.kind)
  local made, drafts = {}, {}
  for i, swap in ipairs(request.swaps) do
    made[i] = (call('HGET', values.key, swap.name) or nil) == swap.old
    if made[i] then
      writes.put(values, swap.name, swap.new)
      if swap.new and swap.due_at then
        writes.add(due, swap.due_at, swap.name)
      else
        writes.remove(due, swap.name)
      end
      drafts[#drafts + 1] = swap.job
      topics.schedules = topics.schedules or request.kind == 'schedule' and not swap.job or nil
    end
  end
  require('inserting').insert(drafts)
  if request.kind == 'limit' then
    require('waitlists').rescan()
    writes.flush()
    require('waitlists').continue_rescans()
    topics.jobs = true
  end
  return made
end

return M
