-- The ways in which a job ends without an attempt.
--include jobs

local EXPIRED = 'expired before it started'

local function terminate(job, state, error)
  withdraw(job)
  free_key(job, 'unique_key')
  job.finished_at, job.error, job.parked_on = now, error, nil
  job.revoked = job.worker and true
  save(job, state)
  topics.results = true
end

local function erase_values(id)
  for _, values in ipairs({ JOBS, PAYLOAD, META_DATA, HISTORY, RESULT, PROGRESS, LOG }) do
    remove(values, id)
  end
end

local function erase(job)
  withdraw(job)
  unlist(job)
  free_key(job, 'idempotency_key')
  free_key(job, 'unique_key')
  erase_values(job.id)
end
