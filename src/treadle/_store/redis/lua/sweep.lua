#!lua flags=allow-oom
--include sweeping

local retention = request
local STAGING_TIMEOUT = 3600

-- A job that has had an attempt is left for a worker to end. It is scored +inf, so that later sweeps do not meet it.
local function expire()
  local ids = due(EXPIRING, now)
  for _, job in ipairs(load_or_repair(ids)) do
    if call('HEXISTS', HISTORY.key, job.id) == 1 then
      add(EXPIRING, '+inf', job.id)
    else
      terminate(job, 'cancelled', EXPIRED)
    end
  end
  return #ids == BATCH
end

-- A job that is still claimed, or needed by a dependent, leaves FINISHED. It is put back when that is no longer so.
local function prune(has_edges)
  local ids = due(FINISHED, now - retention)
  for _, job in ipairs(load_or_repair(ids)) do
    if job.worker or has_edges and dependencies().is_needed(job.id) then
      remove(FINISHED, job.id)
    else
      erase(job)
    end
  end
  return #ids == BATCH
end

local function forget_workers()
  local workers, leases = hash('workers'), root('leases')
  for _, worker in ipairs(due(leases, now)) do
    if call('EXISTS', child(CLAIMS, worker).key) == 0 then
      remove(workers, worker)
      remove(leases, worker)
    end
  end
end

local function forget_outdated()
  local keys, holds = due(counting().TO_DELETE, now), due(waitlists().HOLDS, now)
  for _, key in ipairs(keys) do
    call('UNLINK', key)
    remove(counting().TO_DELETE, key)
  end
  for _, key in ipairs(holds) do
    remove(waitlists().HOLDS, key)
  end
  return #keys == BATCH or #holds == BATCH
end

repair_sample()
for _, id in ipairs(due(dependencies().STAGED, now - STAGING_TIMEOUT)) do
  dependencies().unstage(id)
end
local more = expire()
local events_left = advance_waiting_jobs()
more = prune(events_left ~= nil) or more
more = advance_waiting_jobs() or events_left or more
forget_workers()
return finish(forget_outdated() or more)
