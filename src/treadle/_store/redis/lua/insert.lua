#!lua
-- The only script that a full server refuses. The others make room, or are needed to.
--include inserting

return finish(insert(request))
