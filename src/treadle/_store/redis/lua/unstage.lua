#!lua flags=allow-oom
-- The review of a job that is not stored removes its ties.
--include aftermath

for _, id in ipairs(request) do
  remove(dependencies().STAGED, id)
  dependencies().assign(dependencies().REVIEW, id)
end
return finish(follow_up())
