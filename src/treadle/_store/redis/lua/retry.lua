#!lua flags=allow-oom
--include operating

return finish(operate(function(job)
  withdraw(job)
  if job.finished_at then
    job.failures, job.interruptions, job.crashes, job.error, job.expires_at, job.finished_at = nil
  end
  job.run_at = now
  save(job, 'pending')
  topics.jobs = true
end))
