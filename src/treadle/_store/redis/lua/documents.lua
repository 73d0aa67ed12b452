#!lua flags=no-writes
--include documents

local names = request.names
  or request.soonest and call('ZRANGE', DUE.key, '-inf', '+inf', 'BYSCORE', 'LIMIT', '0', request.soonest)
  or call('HKEYS', VALUES.key)
local found = {}
for i, value in ipairs(values_of(VALUES.key, names)) do
  found[#found + 1] = value and { names[i], value, call('ZSCORE', DUE.key, names[i]) } or nil
end
return found
