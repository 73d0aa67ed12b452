-- What cancel.lua, retry.lua and delete.lua share (O1).
--include waiting_jobs

-- Applies `act` to those of the request's jobs that are in one of its states, and returns how many that was.
local function operate(act)
  local states, count = set_of(request.states), 0
  local jobs = load_or_repair(request.ids)
  if #damaged > 0 then -- The repair has made them dead, and as such they can be retried or deleted.
    flush()
    jobs = load_or_repair(request.ids)
  end
  for _, job in ipairs(jobs) do
    if states[job.state] then
      topics.revocations = topics.revocations or job.worker and true
      act(job)
      count = count + 1
    end
  end
  advance_waiting_jobs()
  return count
end
