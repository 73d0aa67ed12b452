#!lua flags=allow-oom
--include operating
--include retrying

return finish(operate(retry))
