-- database.py puts this file at the start of every script. KEYS[1] is the meta key. ARGV has the format that the caller
-- has accepted, the request in MessagePack, and the prefix of the notification channels.
--
-- All keys start with {namespace}:, which keeps them in one slot of a cluster. Jobs share their hashes, by id, so that
-- one command serves a batch. An index is a tree of sorted sets (see indexes.lua), and ">" leads to its next level.
-- Stored names cannot change, so some differ from the words in the code. This table says what each stands for.
--
--   meta         hash    format, clock_shift, tickets (see writes.lua), and doubted: the last limit key that was swept
--   jobs         hash    each job's record: a MessagePack map that leaves out what is unset. In it, `holdable` means
--                        "may be prefetched", and `unknown` means "set aside, because a worker lacked its task"
--   payload, meta_data, history, result, progress, log: hashes of the jobs' opaque values
--   keys         hash    the job that has each idempotency key and unique key
--   by_key       zset    the idempotency key, tenant and id of each job that has such a key
--   ready        index   the ready lists: queue > tenant > jobs by rank
--   unknown      index   unknown-task jobs: task > queue > tenant > jobs by rank
--   future, expiring, finished: zsets of jobs by when they are due, expire, and were completed or cancelled
--   listed       indexes one for each scope: state, queue and task > jobs by position. Their sizes are the counts
--   died         indexes one for each tenant, and one for all: task and cause, by the last death > jobs by that time
--   claims       index   worker > its jobs, scored 1 if running
--   workers      hash    each worker's record
--   leases       zset    workers by the end of their lease
--   paused       set     the paused queues
--   lanes        index   the waitlists: limit key > queue > tenant > jobs by rank
--   tasks        zsets   one for each limit key: the tasks that have had jobs on its waitlists
--   marks        index   rechecks: a limit's name > its keys, by when a claim should see whether they have room
--   doubts       index   rule checks: task > limit keys that its rule may no longer fit, or whose recheck may be lost
--   holders      zset    the limit key and id of each claim
--   holds        zset    limit keys by the end of their hold
--   rate         zsets   one for each limit key: the times of its claims
--   tenants      hash    each tenant's own settings
--   busy         zset    the tenant and id of each claim, as lazy/tenants.lua counts them
--   full         zset    suspended tenants, by the highest `max_concurrent` of a worker that leaves them no room
--   rested       zsets   one for each suspended tenant: the place that it will get back in each queue
--   submitted    zset    the tenant and id of each waiting job that was submitted or replayed
--   submissions  zsets   one for each tenant: the times of its submissions in the last minute
--   upstream     index   edges: job > its upstream jobs, in order
--   dependents   index   edges: job > its dependents, by position, which is negated once they let the job be pruned
--   unmet        zsets   one for each blocked job: the upstream jobs that it still waits for, the dead ones first
--   chores       zset    dependency events, oldest first
--   bookmarks    hash    how far the work on each dependency event has come
--   staged       zset    jobs whose edges are being sent ahead of them, by when
--   documents    hashes  one for each kind of document: the values
--   due          zsets   one for each kind of document: names by their due time
--   totals       hash    the lasting totals
--   minute       hashes  one for each minute, named by its start: its totals and peaks
--   serial       hashes  one for each worker: the serial of the last totals that it sent
--   fading       zset    keys that a sweep is to delete, by when

local BATCH = 1000
local SEPARATOR = '\0' -- No name or key contains it.
local call, unpack, pcall = redis.call, unpack, pcall
local encode, decode = cmsgpack.pack, cmsgpack.unpack
local META = KEYS[1]
local PREFIX = string.sub(META, 1, -#'meta' - 1)

local meta = call('HMGET', META, 'format', 'clock_shift', 'tickets')
if meta[1] and meta[1] ~= ARGV[1] then
  return redis.error_reply('FORMAT ' .. meta[1])
end

local request = decode(ARGV[2])
local time = call('TIME')
local now = time[1] + time[2] / 1e6 + (tonumber(meta[2]) or 0)

-- Lua unpacks only some thousands of values at once. This number is even, so that a chunk never splits a pair.
local CHUNK = 4000

local function values_of(key, fields)
  if #fields <= CHUNK then
    return #fields > 0 and call('HMGET', key, unpack(fields)) or {}
  end
  local values = {}
  for first = 1, #fields, CHUNK do
    for i, value in ipairs(call('HMGET', key, unpack(fields, first, math.min(first + CHUNK - 1, #fields)))) do
      values[first + i - 1] = value
    end
  end
  return values
end

-- A script creates all its functions anew at each call. Those of a file in lazy/ are created only if it is used.
local function lazy_module(fill)
  local module
  return function()
    if not module then
      module = {}
      fill(module)
    end
    return module
  end
end

local function set_of(list)
  local set = {}
  for i = 1, #list do
    set[list[i]] = true
  end
  return set
end
