#!lua flags=no-writes
-- Tells, for each of some jobs, whether it depends on the given upstream job.

local upstream, ids = unpack(request)
return call('ZMSCORE', PREFIX .. 'dependents' .. SEPARATOR .. upstream, unpack(ids))
