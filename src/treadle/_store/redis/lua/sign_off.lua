#!lua flags=allow-oom
--include writes

call('ZADD', PREFIX .. 'leases', 'XX', 0, request)
return finish()
