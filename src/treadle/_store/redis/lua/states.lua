#!lua flags=no-writes
--include base

return values_of(PREFIX .. 'jobs', request)
