-- The ways in which a job ends without an attempt.
--include jobs

local EXPIRED = 'expired before it started'

-- For aftermath.lua: the jobs that have ended, gone or been retried, and the tenants that have a claim fewer.
local turned, freed = {}, {}

-- Its claim is over.
local function vacate(job)
  freed[job.tenant] = true
  if job.limit_key then
    lanes().stir(job.limit_key)
  end
end

local function free_key(job, kind)
  if job[kind] then
    remove(KEYS_TAKEN, key_field(job, kind))
    job[kind] = nil
  end
end

local function terminate(job, state, error)
  withdraw(job)
  free_key(job, 'unique_key')
  job.finished_at, job.error, job.unknown, job.cause = now, error, nil, nil
  job.revoked = job.worker and true
  save(job, state)
  turned[#turned + 1], topics.results = job.id, true
end

local function erase_values(id)
  for _, values in ipairs({ JOBS, PAYLOAD, META_DATA, HISTORY, RESULT, PROGRESS, LOG }) do
    remove(values, id)
  end
  turned[#turned + 1] = id
end

local function erase(job)
  withdraw(job)
  unlist(job)
  if job.worker then
    vacate(job)
  end
  if job.idempotency_key then
    remove(BY_KEY, key_entry(job))
  end
  free_key(job, 'idempotency_key')
  free_key(job, 'unique_key')
  erase_values(job.id)
end
