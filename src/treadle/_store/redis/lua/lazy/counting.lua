-- What limits and quotas are counted with. None is a counter, which one lost record would leave wrong for ever.
--
--   fading     zset    the keys that a sweep is to delete, by when
--include writes

local FADING = root('fading')

local function fade(key, moment)
  call('ZADD', FADING.key, 'GT', moment, key)
end

-- In a set of names that are each followed by a job's id.
local function count_under(set, name)
  return call('ZLEXCOUNT', set.key, '[' .. name .. SEPARATOR, '(' .. name .. '\1')
end

-- A log has an entry for each event of the last `window` seconds.
local function log_of(kind, name, window)
  local log = root(kind .. SEPARATOR .. name)
  log.window, log.start = window, string.format('(%.17g', now - window)
  log.count = call('ZCOUNT', log.key, log.start, '+inf')
  return log
end

local function trim(log)
  call('ZREMRANGEBYSCORE', log.key, '-inf', now - log.window)
  fade(log.key, now + log.window)
end

local function append(log)
  add(log, now, ticket())
  after_flush(log, trim)
  log.count = log.count + 1
end

-- When no more than `count` of its entries will be left. Those that are not flushed yet are from now.
local function falls_to(log, count)
  local entry = call('ZRANGE', log.key, log.start, '+inf', 'BYSCORE', 'LIMIT', log.count - count - 1, '1', 'WITHSCORES')
  return (tonumber(entry[2]) or now) + log.window
end

return { FADING = FADING, fade = fade, count_under = count_under, log_of = log_of, append = append, falls_to = falls_to }
