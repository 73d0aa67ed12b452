-- Writes are gathered and sent by `flush`, a few commands for a whole batch. A script does not roll back, so this
-- also puts all of a step's decisions before its first write. Removals go before additions: change a job only once
-- between flushes.
--include base
--include shelves

local changed, deferred, topics = {}, {}, {}
local damaged, evicted = {}, {} -- The jobs and the keys for the caller to report.

-- Tickets order jobs by insertion, and tenants by whose turn it is. Starting from the time keeps them rising if the
-- meta key is lost.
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
  changed[#changed + 1] = target
  return 0
end

-- A score and a member for a shelf, or a field and a value for a hash.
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

-- All the way up, even if it was there already, which mends a parent that was evicted. A root keeps its shelves in
-- order of name; further down, a new shelf goes to the back.
local function register(shelf)
  while shelf.parent and not shelf.registered do
    call('ZADD', shelf.parent.key, 'NX', shelf.parent.parent and ticket() or '0', shelf.name)
    shelf.registered, shelf = true, shelf.parent
  end
end

local function unregister_if_empty(shelf)
  while shelf.parent and call('EXISTS', shelf.key) == 0 do
    call('ZREM', shelf.parent.key, shelf.name)
    shelf.registered, shelf = false, shelf.parent
  end
end

-- Calls `action(shelf)` once, when the next flush has made its writes. What it gathers is flushed in turn.
local function after_flush(shelf, action)
  if not shelf.action then
    shelf.action, deferred[#deferred + 1] = action, shelf
  end
end

local function flush()
  if #changed + #deferred == 0 then
    return
  end
  for _, target in ipairs(changed) do
    send(target.is_hash and 'HDEL' or 'ZREM', target.key, target.removed, target.removed_count)
    send(target.is_hash and 'HSET' or 'ZADD', target.key, target.added, target.added_count)
    if target.added_count > 0 then
      register(target)
    else
      unregister_if_empty(target)
    end
    target.added_count, target.removed_count = nil
  end
  changed = {}
  if #deferred > 0 then
    local shelves = deferred
    deferred = {}
    for _, shelf in ipairs(shelves) do
      local action = shelf.action
      shelf.action = nil
      action(shelf)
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
    redis.pcall('PUBLISH', ARGV[3] .. topic, '') -- A refused hint must not fail what is already stored.
  end
  return { result or false, damaged, evicted }
end
