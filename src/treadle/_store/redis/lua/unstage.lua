#!lua flags=allow-oom
-- Drops the staged edges of jobs that were not stored after all.
--include follow_up

for _, id in ipairs(request) do
  dependencies().unstage(id)
end
return finish(follow_up())
