#!lua flags=no-writes
--include base

return call('SMEMBERS', PREFIX .. 'paused')
