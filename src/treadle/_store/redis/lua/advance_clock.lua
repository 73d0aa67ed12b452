#!lua flags=allow-oom
--include writes

call('HSET', META, 'clock_shift', (tonumber(meta[2]) or 0) + request)
topics.jobs, topics.results, topics.revocations, topics.schedules = true, true, true, true
return finish()
