-- Which job of an ordered key is first, and how far the order of a limit's jobs is known (A1 to A6).
--
-- A key's jobs are scored by position, which is negated while a job is claimed. A job that is behind is pending, and on
-- no list. None stays so for ever: a key is noted whenever it loses a job or a claim, and `advance` follows in that
-- call.

local writes, records, jobs, limits = require('writes'), require('records'), require('jobs'), require('limits')

local M = { LIVE = writes.index('ordered'), DEAD = writes.index('ordered_dead') }
local LIVE, DEAD, WRITER = M.LIVE.key .. SEPARATOR, M.DEAD.key .. SEPARATOR, {}
local changes, noted, is_noted, has_new_jobs, has_dead, last_positions = {}, {}, {}, {}, nil, nil

function M.note(key)
  if not is_noted[key] then
    is_noted[key], noted[#noted + 1] = true, key
  end
end

-- Each job has a key of its own, so gathering these writes as writes.lua does would only cost more.
local function write_changes()
  for i = 1, #changes do
    local change = changes[i]
    local key, id, was_in, now_in, score = change[1], change[2], change[3], change[4], change[5]
    if was_in and was_in ~= now_in then
      call('ZREM', was_in .. key, id)
      M.note(key)
      if was_in == DEAD then
        writes.unregister_if_empty(writes.child(M.DEAD, key))
      end
    end
    if now_in and call('ZADD', now_in .. key, string.format('%d', score), id) == 1 then
      call('ZADD', (now_in == DEAD and M.DEAD or M.LIVE).key, '0', key)
      has_dead = has_dead or now_in == DEAD or nil
    end
  end
  changes = {}
end

-- Called as jobs with such a key are indexed and unindexed. A job that stays with its key takes one write for both.
function M.track(run, is_added)
  if records.PRUNABLE[run.state] and not run.worker then
    return
  end
  if not changes[1] then
    writes.after_flush(WRITER, write_changes)
  end
  local root = run.state == 'dead' and DEAD or LIVE
  for i = 1, #run.ids do
    local id, key = run.ids[i], run.limit_keys and run.limit_keys[i] or run.limit_key
    local change = is_added and changes[id]
    if not change or change[1] ~= key then
      change = { key, id, false, false, false }
      changes[#changes + 1], changes[id] = change, change
    end
    if is_added then
      change[4], change[5] = root, records.position(run.headers[i]) * (run.worker and -1 or 1)
    else
      change[3] = root
    end
  end
end

-- Returns how many of these new pending jobs may be ready (A2).
function M.room(run)
  local key = run.limit_key
  local is_empty = not has_new_jobs[key] and call('EXISTS', LIVE .. key) == 0
  has_new_jobs[key] = true
  return is_empty and 1 or 0
end

function M.claims(key)
  return call('ZCOUNT', LIVE .. key, '-inf', '(0')
end

local function earliest(root, key)
  local found = call('ZRANGE', root .. key, '0', '0', 'WITHSCORES')
  return found[1], tonumber(found[2])
end

-- Returns the id of a key's first job, and that of the first that is not dead.
function M.first(key)
  if has_dead == nil then
    has_dead = call('EXISTS', M.DEAD.key) == 1
  end
  local id = call('ZRANGE', LIVE .. key, '0', '0')[1]
  local dead, position = nil, nil
  if has_dead then
    dead, position = earliest(DEAD, key)
  end
  local job = dead and records.parse(dead, call('HGET', jobs.RECORDS.key, dead))
  local holds = job and not (limits.rule_of(job.task) or {}).skip_dead
  return holds and (not id or position < select(2, earliest(LIVE, key))) and dead or id, id
end

-- Makes the first job of each noted key ready, if it is behind (A3). Returns whether that may have been so.
function M.advance()
  writes.flush()
  local keys, ids, has_moved = noted, {}, false
  noted, is_noted = {}, {}
  for _, key in ipairs(keys) do
    local first, live = M.first(key)
    ids[#ids + 1] = first
    if not live then
      call('ZREM', M.LIVE.key, key)
    end
  end
  for _, run in ipairs(jobs.load(ids)) do
    if run.state == 'pending' and not (run.worker or run.waitlisted or run.is_set_aside) then
      jobs.change_list(jobs.ready_list(run.queue, run.tenant), run, true)
      has_moved, topics.jobs = true, true
    end
  end
  writes.flush()
  return (noted[1] and M.advance()) or has_moved
end

-- The claimed ones come first, and the last of those is their earliest.
local function first_unkeyed(task)
  local key = LIVE .. PROVISIONAL .. task
  local claimed = call('ZRANGE', key, '(0', '-inf', 'BYSCORE', 'REV', 'LIMIT', '0', '1', 'WITHSCORES')[2]
  local other = call('ZRANGE', key, '0', '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')[2]
  return (claimed or other) and min(claimed and -claimed or math.huge, tonumber(other) or math.huge)
end

-- Returns the last position up to which a rule's jobs may start (A5, A6), or nil if all may.
function M.last_in_order(rule)
  if not last_positions then
    last_positions = {}
    for _, task in ipairs(call('SMEMBERS', limits.ORDERED_TASKS)) do
      local its = limits.rule_of(task)
      local last = its.rekey and 0 or first_unkeyed(task)
      last_positions[its.name] = last and min(last, last_positions[its.name] or last) or last_positions[its.name]
    end
  end
  return rule and rule.ordered and last_positions[rule.name] or nil
end

function M.needs_keys(claim)
  for _, task in ipairs(call('SMEMBERS', limits.ORDERED_TASKS)) do
    if claim.tasks[task] and first_unkeyed(task) then
      return true
    end
  end
end

function M.unkeyed(task)
  local found, ids = call('ZRANGE', LIVE .. PROVISIONAL .. task, '0', BATCH - 1, 'WITHSCORES'), {}
  local positions = {}
  for i = 1, #found, 2 do
    ids[#ids + 1], positions[found[i]] = found[i], math.abs(found[i + 1])
  end
  table.sort(ids, function(one, other)
    return positions[one] < positions[other]
  end)
  return ids
end

-- Takes damaged jobs out of whichever keys have them, since their records no longer tell.
function M.forget(ids)
  for _, root in ipairs({ M.LIVE, M.DEAD }) do
    for _, key in ipairs(writes.members(root)) do
      for i, position in ipairs(look_up('ZMSCORE', writes.child(root, key).key, ids)) do
        if position then
          writes.remove(writes.child(root, key), ids[i])
          M.note(key)
        end
      end
    end
  end
end

-- Takes a list of `KeyChange` (A7).
function M.set_keys(changes)
  local ids = {}
  for i, change in ipairs(changes) do
    ids[i] = change.id
  end
  for i, record in ipairs(look_up('HMGET', jobs.RECORDS.key, ids)) do
    local job, change = records.parse(ids[i], record), changes[i]
    local counts = job and records.has_known_state(job) and (job.worker or not records.PRUNABLE[job.state])
    if counts and (not change.payload or change.payload == call('HGET', PREFIX .. 'payload', change.id)) then
      jobs.unindex(job)
      if job.limit_key then
        require('transitions').free_key(job.limit_key)
      end
      job.limit_key = change.limit_key
      jobs.save(job, job.state)
    end
  end
  topics.jobs = true
end

return M
