#!lua flags=allow-oom
--include totals
--lazy counting

if request.worker then
  local key = PREFIX .. 'serial' .. SEPARATOR .. request.worker
  if request.serial <= (tonumber(call('HGET', key, 'serial')) or -math.huge) then
    return finish()
  end
  call('HSET', key, 'serial', request.serial)
  counting().delete_at(key, now + MINUTES_RETENTION)
end

local minute = minute_key(start_of(now))
for name, amount in pairs(request.lasting) do
  call('HINCRBYFLOAT', PREFIX .. 'totals', name, amount)
end
for name, amount in pairs(request.minutely) do
  call('HINCRBYFLOAT', minute, name, amount)
end
for name, peak in pairs(request.peaks) do
  call('HSET', minute, name, math.max(peak, tonumber(call('HGET', minute, name)) or peak))
end
counting().delete_at(minute, start_of(now) + 60 + MINUTES_RETENTION)
return finish()
