-- The keys of the totals that are kept by the minute.

local MINUTES_RETENTION = 25 * 3600

local function start_of(moment)
  return math.floor(moment / 60) * 60
end

local function minute_key(start)
  return PREFIX .. 'minute' .. SEPARATOR .. start
end
