--   totals     hash    the lasting totals
--   minute     hashes  one for each minute, named by its start: its totals and peaks
--   serial     hashes  one for each worker: the last serial that it sent
--include base

local KEPT = 25 * 3600

local function start_of(moment)
  return math.floor(moment / 60) * 60
end

local function minute_key(start)
  return PREFIX .. 'minute' .. SEPARATOR .. start
end
