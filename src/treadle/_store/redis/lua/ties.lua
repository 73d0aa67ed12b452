#!lua flags=no-writes
-- Which of some jobs depend on one.
--include base

local upstream, ids = unpack(request)
return call('ZMSCORE', PREFIX .. 'dependents' .. SEPARATOR .. upstream, unpack(ids))
