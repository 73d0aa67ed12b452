#!lua flags=no-writes

return call('HGETALL', PREFIX .. 'totals')
