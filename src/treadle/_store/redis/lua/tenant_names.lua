#!lua flags=no-writes
--include indexes

local default = call('EXISTS', scope(DEFAULT).key) == 1 and DEFAULT or nil
return { members(root('listed')), call('HKEYS', PREFIX .. 'tenants'), { default } }
