#!lua flags=allow-oom
-- The first format needs no keys made in advance, and `finish` records it. Returns the format that was recorded before.
--include writes

return finish(meta[1])
