#!lua flags=no-writes
--include totals

local minutes = {}
for start = start_of(math.max(request, now - MINUTES_RETENTION)), now, 60 do
  local totals = call('HGETALL', minute_key(start))
  minutes[#minutes + 1] = totals[1] and { start, totals }
end
return minutes
