#!lua flags=no-writes

return values_of(PREFIX .. 'jobs', request)
