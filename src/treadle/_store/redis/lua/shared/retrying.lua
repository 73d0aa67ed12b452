--include ending

local function retry(job)
  withdraw(job)
  if job.finished_at then
    job.failures, job.interruptions, job.crashes, job.error, job.cause, job.expires_at, job.finished_at = nil
    turned[#turned + 1] = job.id
  end
  job.run_at = now
  save(job, job.blocked and 'blocked' or 'pending')
  topics.jobs = true
end
