#!lua flags=allow-oom
--include writes

local queue, paused = unpack(request)
call(paused and 'SADD' or 'SREM', PREFIX .. 'paused', queue)
topics.jobs = not paused or nil
return finish()
