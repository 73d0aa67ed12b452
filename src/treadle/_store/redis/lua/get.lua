#!lua flags=no-writes
--include records

return records(request)
