#!lua
-- The scripts that enqueue have no allow-oom flag, so a full server refuses them. The others are needed to make room.
--include inserting

return finish(insert(request))
