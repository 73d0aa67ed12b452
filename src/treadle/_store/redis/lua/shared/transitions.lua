-- How a job is ended without an attempt, retried or erased.
--include jobs

local EXPIRED = 'expired before it started'

-- For waiting_jobs.lua: the ids of jobs that have ended, gone or been retried, and the tenants that have a claim fewer.
local changed_jobs, freed_tenants = {}, {}

-- Records that the job's claim has ended, which may make room under its tenant's limit and under its limit key.
local function free_slot(job)
  freed_tenants[job.tenant] = true
  if job.limit_key then
    waitlists().recheck(job.limit_key)
  end
end

local function free_key(job, kind)
  if job[kind] then
    remove(KEYS_TAKEN, key_field(job, kind))
    job[kind] = nil
  end
end

local function terminate(job, state, error)
  unindex(job)
  free_key(job, 'unique_key')
  job.finished_at, job.error, job.unknown, job.cause = now, error, nil, nil
  job.revoked = job.worker and true
  save(job, state)
  changed_jobs[#changed_jobs + 1], topics.results = job.id, true
end

local function retry(job)
  unindex(job)
  if job.finished_at then
    job.failures, job.interruptions, job.crashes, job.error, job.cause, job.expires_at, job.finished_at = nil
    changed_jobs[#changed_jobs + 1] = job.id
  end
  job.run_at = now
  save(job, job.blocked and 'blocked' or 'pending')
  topics.jobs = true
end

local function erase_values(id)
  for _, values in ipairs({ JOBS, PAYLOAD, META_DATA, HISTORY, RESULT, PROGRESS, LOG }) do
    remove(values, id)
  end
  changed_jobs[#changed_jobs + 1] = id
end

local function erase(job)
  unindex(job)
  unlist(job)
  if job.worker then
    free_slot(job)
  end
  if job.idempotency_key then
    remove(BY_KEY, key_entry(job))
  end
  free_key(job, 'idempotency_key')
  free_key(job, 'unique_key')
  erase_values(job.id)
end
