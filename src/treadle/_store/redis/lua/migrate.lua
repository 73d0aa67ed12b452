#!lua flags=allow-oom
-- The first format needs no keys made in advance: recording it is all. Returns the format that was recorded before.
--include writes

return finish(meta[1])
