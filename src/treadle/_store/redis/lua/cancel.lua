#!lua flags=allow-oom
--include operating

return finish(operate(function(job)
  terminate(job, 'cancelled')
end))
