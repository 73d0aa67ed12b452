#!lua flags=no-writes
--include base

return call('HGETALL', PREFIX .. 'totals')
