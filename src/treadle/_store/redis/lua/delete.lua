#!lua flags=allow-oom
--include operating

return finish(operate(function(job)
  erase(job)
  topics.results = true
end))
