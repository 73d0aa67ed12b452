-- What workers report. Nothing is written without the claim's token.
--include inserting
--include salvage

local FINAL = { completed = true, cancelled = true, dead = true }

-- Each report is a list that starts with a job's id and a token. Returns the ids that `apply` did not accept.
-- Records are parsed one at a time: a whole batch of them keeps Lua's collector busy.
local function with_claims(reports, apply)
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
      applied[id], accepted = true, apply(job, unpack(report, 3, 12))
    end
    if not accepted then
      refused[#refused + 1] = id
    end
  end
  salvage(lost)
  flush()
  return refused
end

local function unclaim(job)
  withdraw(job)
  if job.started_at then
    remove(LOG, job.id)
    job.started_at = nil
  end
  job.worker, job.token = nil
end

local function set_progress(job, progress)
  add(PROGRESS, job.id, progress)
  job.has_progress = true
end

local function note(job, started_at, progress, log)
  withdraw(job)
  job.started_at = job.started_at or started_at
  if progress then
    set_progress(job, progress)
  end
  if log then
    add(LOG, job.id, log)
  end
  save(job, job.revoked and job.state or 'running')
end

local function release(job)
  local state = job.revoked and job.state or 'pending'
  unclaim(job)
  job.revoked = nil
  save(job, state)
  topics.jobs = true
end

local function settle_all(settlements)
  local followups = {}

  local function settle(job, state, history, result, failures, interruptions, crashes, delay, error, progress, followup)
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
    job.failures, job.interruptions, job.crashes, job.error = failures, interruptions, crashes, error
    job.run_at, job.finished_at = delay and now + delay or job.run_at, FINAL[state] and now
    save(job, state)
    followups[#followups + 1] = followup
    topics[FINAL[state] and 'results' or 'jobs'] = true
    return true
  end

  local refused = with_claims(settlements, settle)
  insert(followups)
  flush()
  return refused
end
