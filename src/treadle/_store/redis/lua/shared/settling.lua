-- What workers report. Nothing is written without the claim's token.
--include inserting
--include repair

local FINAL = { completed = true, cancelled = true, dead = true }

-- Calls `apply` with each report's job and the rest of the report, which is a list that starts with an id and a token.
-- Returns the ids that were not accepted. Records are parsed one at a time, since a batch keeps Lua's collector busy.
local function with_claims(reports, apply)
  if #reports == 0 then
    return reports
  end
  local ids, applied, refused, lost = {}, {}, {}, {}
  for i = 1, #reports do
    ids[i] = reports[i][1]
  end
  local records = values_of(JOBS.key, ids)
  for i = 1, #reports do
    local report, id, accepted = reports[i], ids[i], false
    local job = parse(id, records[i])
    if not job then
      lost[#lost + 1] = id
    elseif job.token == report[2] and not applied[id] then
      applied[id], accepted = true, apply(job, unpack(report, 3, 14))
    end
    if not accepted then
      refused[#refused + 1] = id
    end
  end
  repair(lost)
  flush()
  return refused
end

local function unclaim(job)
  unindex(job)
  free_slot(job)
  if job.started_at then
    remove(LOG, job.id)
    job.started_at = nil
  end
  job.worker, job.token, job.lent = nil
end

local function set_progress(job, progress)
  add(PROGRESS, job.id, progress)
  job.has_progress = true
end

local function update_progress(job, started_at, progress, log, lent)
  unindex(job)
  if lent and not job.lent then
    freed_tenants[job.tenant] = true
  end
  job.started_at, job.lent = job.started_at or started_at, lent
  if progress then
    set_progress(job, progress)
  end
  if log then
    add(LOG, job.id, log)
  end
  save(job, job.revoked and job.state or 'running')
end

local function release(job, limit_key)
  local state = job.revoked and job.state or 'pending'
  unclaim(job)
  job.revoked, job.limit_key = nil, limit_key or job.limit_key
  save(job, state)
  topics.jobs = true
end

local function settle_all(settlements)
  local followups = {}

  local function settle(
    job, state, history, result, failures, interruptions, crashes, delay, error, progress, followup, hold, cause
  )
    put(HISTORY, job.id, history)
    if job.revoked then
      release(job)
      return false
    end
    unclaim(job)
    put(RESULT, job.id, result)
    if progress then
      set_progress(job, progress)
    end
    if hold and job.limit_key then
      call('ZADD', waitlists().HOLDS.key, 'GT', now + hold, job.limit_key)
    end
    if job.unique_key then -- An ordinary claim has freed it already. One of an unkeyed or expired job has not.
      free_key(job, 'unique_key')
    end
    job.failures, job.interruptions, job.crashes, job.error, job.cause = failures, interruptions, crashes, error, cause
    job.run_at, job.finished_at = delay and now + delay or job.run_at, FINAL[state] and now
    save(job, state)
    followups[#followups + 1] = followup
    if FINAL[state] then
      changed_jobs[#changed_jobs + 1], topics.results = job.id, true
    else
      topics.jobs = true
    end
    return true
  end

  local refused = with_claims(settlements, settle)
  if #followups > 0 then
    insert(followups)
    flush()
  end
  return refused
end
