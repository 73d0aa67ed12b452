#!lua flags=no-writes
-- Merges the newest jobs of each index that matches. An index matches whole or not at all, so no job is read in vain.
--include listing

local limit = request.limit
local ceiling, floor = request.before and string.format('(%.17g', request.before) or '+inf', '-inf'
local positions, ids = {}, {}

local function keep_newest()
  table.sort(positions, function(a, b)
    return a > b
  end)
  for i = #positions, limit + 1, -1 do
    positions[i] = nil
  end
  floor = positions[limit] or floor
end

local function gather(index)
  local found = call('ZRANGE', index.key, ceiling, floor, 'BYSCORE', 'REV', 'LIMIT', '0', limit, 'WITHSCORES')
  for i = 1, #found, 2 do
    local position = tonumber(found[i + 1])
    positions[#positions + 1], ids[position] = position, found[i]
  end
  if #positions >= 2 * limit then
    keep_newest()
  end
end

each_listing(request, gather)
keep_newest()

local page = {}
for i, position in ipairs(positions) do
  page[i] = { position, ids[position] }
end
return page
