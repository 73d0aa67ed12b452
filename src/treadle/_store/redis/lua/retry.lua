#!lua flags=allow-oom
--include operating

return finish(operate(retry))
