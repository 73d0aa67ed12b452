#!lua flags=no-writes
-- Returns the position and record of a job's newest dependents: a page of those that need it, and a page of the rest.

local id, before, limit = unpack(request, 1, 3)
local key, found = PREFIX .. 'dependents' .. SEPARATOR .. id, {}

local function gather(page)
  for i = 1, #page, 2 do
    found[#found + 1] = { math.abs(page[i + 1]), call('HGET', PREFIX .. 'jobs', page[i]) }
  end
end

local ceiling, floor = before and string.format('(%.17g', before), before and string.format('(%.17g', -before)
gather(call('ZRANGE', key, ceiling or '+inf', '(0', 'BYSCORE', 'REV', 'LIMIT', '0', limit, 'WITHSCORES'))
gather(call('ZRANGE', key, floor or '-inf', '(0', 'BYSCORE', 'LIMIT', '0', limit, 'WITHSCORES'))
return found
