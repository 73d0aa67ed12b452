#!lua flags=no-writes
-- The jobs count too, so that a store that has lost its meta key can still be looked into.

return call('EXISTS', META, PREFIX .. 'jobs')
