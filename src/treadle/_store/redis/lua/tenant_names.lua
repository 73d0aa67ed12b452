#!lua flags=no-writes
--include base
--include shelves

local default = call('EXISTS', scope(DEFAULT).key) == 1 and DEFAULT or nil
return { members(root('listed')), call('HKEYS', PREFIX .. 'tenants'), { default } }
