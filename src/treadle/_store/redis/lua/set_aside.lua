-- Bringing back the jobs that claims have set aside, until their batch is due (B2) or their order is known (A5, A6).

local writes, records, jobs, limits = require('writes'), require('records'), require('jobs'), require('limits')

local M = {}

-- Calls `visit(list, wait, last_position)` for each task and queue of this worker that has such jobs.
local function each_list(claim, visit)
  local queues = claim.queues and set_of(claim.queues)
  for _, name in ipairs(writes.members(jobs.SET_ASIDE)) do
    local task, queue = split(name)
    if claim.tasks[task] and not claim.paused[queue] and (not queues or queues[queue]) then
      local rule = limits.rule_of(task)
      local last = rule and rule.ordered and require('ordering').last_in_order(rule)
      visit(jobs.set_aside_list(task, queue), claim.batches[task] and claim.batches[task].wait or 0, last)
    end
  end
end

function M.bring_back(claim)
  local ids = {}
  each_list(claim, function(list, wait, last)
    local before = '(' .. records.header(now - wait, math.huge, 0)
    for _, entry in ipairs(call('ZRANGE', list.key, '-', before, 'BYLEX', 'LIMIT', '0', BATCH - #ids)) do
      if records.position(entry) <= (last or math.huge) then
        ids[#ids + 1] = sub(entry, records.HEADER + 1)
        writes.remove(list, entry) -- A damaged job would not find its own entry.
      end
    end
  end)
  for _, run in ipairs(jobs.load(ids)) do
    if run.is_set_aside then
      jobs.unindex(run, true)
      jobs.save(run, 'pending')
      topics.jobs = true
    end
  end
  writes.flush()
end

-- Time does not help the jobs that wait for others to get their keys. Giving those keys notifies the workers.
function M.next_due(claim)
  local moment
  each_list(claim, function(list, wait, last)
    local due_at = not last and records.due_at(writes.members(list, 1)[1]) + wait
    moment = due_at and min(due_at, moment or due_at) or moment
  end)
  return moment
end

return M
