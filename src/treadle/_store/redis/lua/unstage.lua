#!lua flags=allow-oom
-- Drops the staged edges of jobs that were not stored after all.
--include waiting_jobs

for _, id in ipairs(request) do
  dependencies().unstage(id)
end
return finish(advance_waiting_jobs())
