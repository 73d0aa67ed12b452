#!lua flags=no-writes
--include codec

return read_columns(request)
