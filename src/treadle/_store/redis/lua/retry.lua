#!lua flags=allow-oom
--include operating
--include transitions

return finish(operate(retry))
