#!lua flags=no-writes

local id, first = unpack(request)
if call('HEXISTS', PREFIX .. 'jobs', id) == 0 then
  return {}
end
return call('ZRANGE', PREFIX .. 'upstream' .. SEPARATOR .. id, first, first + BATCH - 1)
