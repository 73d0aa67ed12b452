-- Counting for limits and quotas. Both count entries in sets: one lost record would leave a counter wrong for ever.
--include writes

M.TO_DELETE = root('fading')

function M.delete_at(key, moment)
  call('ZADD', M.TO_DELETE.key, 'GT', moment, key)
end

-- Counts the entries of one name, in a set whose entries are each a name and a job's id.
function M.count_under(set, name)
  return call('ZLEXCOUNT', set.key, '[' .. name .. SEPARATOR, '(' .. name .. '\1')
end

-- A window is a sorted set with an entry for each event of the last `seconds`.
function M.window_of(kind, name, seconds)
  local window = root(kind .. SEPARATOR .. name)
  window.seconds, window.start = seconds, string.format('(%.17g', now - seconds)
  window.count = call('ZCOUNT', window.key, window.start, '+inf')
  return window
end

local function trim(window)
  call('ZREMRANGEBYSCORE', window.key, '-inf', now - window.seconds)
  M.delete_at(window.key, now + window.seconds)
end

function M.append(window)
  add(window, now, ticket())
  after_flush(window, trim)
  window.count = window.count + 1
end

-- Returns when no more than `count` of a window's entries will be left. Entries that are not flushed yet date from now.
function M.falls_to(window, count)
  local offset = window.count - count - 1
  local entry = call('ZRANGE', window.key, window.start, '+inf', 'BYSCORE', 'LIMIT', offset, '1', 'WITHSCORES')
  return (tonumber(entry[2]) or now) + window.seconds
end
