-- Writes are gathered, and `flush` sends them in a few commands for a whole batch. A script cannot roll back, so this
-- also puts all of a step's decisions before its first write. A flush sends removals before additions, so a job must be
-- changed only once between two flushes.
--include indexes

local dirty, deferred, topics = {}, {}, {}
local damaged, evicted = {}, {} -- The damaged jobs and evicted keys that the script has found, for the caller to log.

-- A ticket is the next number of a counter. Tickets order jobs by insertion, and tenants by whose turn it is. The
-- counter starts from the time, which keeps tickets rising if the meta key is lost.
local recorded_tickets = tonumber(meta[3])
local tickets = recorded_tickets or time[1] * 1e6 + time[2]

local function ticket()
  tickets = tickets + 1
  return tickets
end

local function hash(name)
  return { key = PREFIX .. name, is_hash = true }
end

local function touch(target)
  target.added, target.removed, target.added_count, target.removed_count = {}, {}, 0, 0
  dirty[#dirty + 1] = target
  return 0
end

-- Takes a score and a member for an index, or a field and a value for a hash.
local function add(target, first, second)
  local count = (target.added_count or touch(target)) + 2
  local added = target.added
  target.added_count = count
  added[count - 1] = first
  added[count] = second
end

local function remove(target, member)
  local count = (target.removed_count or touch(target)) + 1
  target.removed_count = count
  target.removed[count] = member
end

local function put(target, field, value)
  if value then
    add(target, field, value)
  else
    remove(target, field)
  end
end

local function send(command, key, words, count)
  for first = 1, count, CHUNK do
    call(command, key, unpack(words, first, math.min(first + CHUNK - 1, count)))
  end
end

-- Names an index in its parent, and so on up to the root, even if it was named before: that repairs an evicted parent.
-- A root keeps its children in order of name. Further down, a new child goes to the back.
local function register(index)
  while index.parent and not index.registered do
    call('ZADD', index.parent.key, 'NX', index.parent.parent and ticket() or '0', index.name)
    index.registered, index = true, index.parent
  end
end

local function unregister_if_empty(index)
  while index.parent and call('EXISTS', index.key) == 0 do
    call('ZREM', index.parent.key, index.name)
    index.registered, index = false, index.parent
  end
end

-- Calls `action(index)` once, when the next flush has made its writes. The action's own writes are flushed in turn.
local function after_flush(index, action)
  if not index.action then
    index.action, deferred[#deferred + 1] = action, index
  end
end

local function flush()
  if #dirty + #deferred == 0 then
    return
  end
  for _, target in ipairs(dirty) do
    send(target.is_hash and 'HDEL' or 'ZREM', target.key, target.removed, target.removed_count)
    send(target.is_hash and 'HSET' or 'ZADD', target.key, target.added, target.added_count)
    if target.added_count > 0 then
      register(target)
    else
      unregister_if_empty(target)
    end
    target.added_count, target.removed_count = nil
  end
  dirty = {}
  if #deferred > 0 then
    local indexes = deferred
    deferred = {}
    for _, index in ipairs(indexes) do
      local action = index.action
      index.action = nil
      action(index)
    end
    return flush()
  end
end

local function finish(result)
  flush()
  if tickets ~= recorded_tickets or not meta[1] then
    call('HSET', META, 'tickets', tickets, 'format', ARGV[1])
  end
  for topic in pairs(topics) do
    redis.pcall('PUBLISH', ARGV[3] .. topic, '') -- A refused notification must not fail what is already stored.
  end
  return { result or false, damaged, evicted }
end
