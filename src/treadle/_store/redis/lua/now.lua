#!lua flags=no-writes

return encode(now)
