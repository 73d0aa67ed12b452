#!lua flags=no-writes
--include base

return encode(now)
