-- Where jobs wait for room under a limit key (L3 to L9), or for a worker that knows their task (C7).
--
-- A waitlist has the pending jobs of one key, task and queue, in a list for each tenant. Jobs of unknown tasks that
-- have no key wait under the empty one. A recheck *recalls* the first jobs of the tenants whose turn it is, to their
-- ready lists. Such a tenant is then scored +inf, and has no further turn until one of those jobs has left the ready
-- list. So a tenant that cannot use the key keeps it from nobody, and no job waits for ever, since one of these holds:
--
-- - Some tenant has a turn to come, and the recheck is set for when the key has room. If that takes the end of a claim,
--   it is set for +inf, and the end of any of the key's claims sets it anew.
-- - Every tenant has a recalled job on its ready list.

local writes, records, jobs, limits = require('writes'), require('records'), require('jobs'), require('limits')
local child, add = writes.child, writes.add

local M = { RECHECKS = writes.index('rechecks'), NO_KEY = '' }
local RECHECKS, RESCANS, READY_COUNTS = M.RECHECKS, writes.hash('rescans'), writes.hash('key_counts')
local MOST_READY = 16 -- Of a key's new jobs, at most this many stay on the ready lists (L4).
local RECHECKS_PER_CLAIM = 50 -- It does two more for each slot, since each claimed job may make one due.
local PAGE = 16

local function of_key(key)
  return writes.index(join('waitlists', key))
end

-- `name` is the task and the queue.
function M.waitlist(key, name)
  local waitlist = child(of_key(key), name)
  waitlist.limit_key, waitlist.new_score = key, now
  return waitlist
end

local function list_at(key, task, queue, tenant)
  local list = child(M.waitlist(key, join(task, queue)), tenant)
  list.counters = key == M.NO_KEY and { join('unknown', queue) } or nil
  return list
end

function M.list_of(run)
  return list_at(run.waitlisted or run.recalled_from, run.task, run.queue, run.tenant)
end

-- Returns the task and queue of each of a key's waitlists. It may be out of date by the writes of this call.
function M.names_under(key)
  local index = of_key(key)
  index.names = index.names or writes.members(index)
  return index.names
end

local function score_by_first_recheck(rechecks)
  local first = call('ZRANGE', rechecks.key, '0', '0', 'WITHSCORES')[2]
  if first then
    call('ZADD', RECHECKS.key, first, rechecks.name)
  end
end

-- Returns the rule that a waitlist's key is counted under, or nil if claims are to correct its jobs' keys (L8).
local function rule_for(waitlist)
  local rule = limits.rule_of((split(waitlist.name)))
  return rule and limits.fits(waitlist.limit_key, rule) and rule or nil
end

local function write_recheck(waitlist)
  local rechecks, rule = child(RECHECKS, waitlist.name), rule_for(waitlist)
  local first_turn = call('ZRANGE', waitlist.key, '0', '0', 'WITHSCORES')[2]
  local moment = first_turn and first_turn ~= 'inf' and (not rule and now or limits.opens_at(waitlist.limit_key, rule))
  if not first_turn then
    writes.remove(rechecks, waitlist.limit_key)
  elseif moment == now and not waitlist.was_rechecked then -- One that is due already keeps its place among the others.
    call('ZADD', rechecks.key, 'LT', now, waitlist.limit_key)
  else
    add(rechecks, moment or 'inf', waitlist.limit_key)
  end
  writes.after_flush(rechecks, score_by_first_recheck)
end

local function reschedule(waitlist)
  M.are_in_use = 1
  writes.after_flush(waitlist, write_recheck)
end

-- Called when a claim under the key ends (L7).
function M.recheck_key(key)
  M.are_in_use = M.are_in_use or call('EXISTS', RECHECKS.key)
  for _, name in ipairs(M.are_in_use == 1 and writes.members(of_key(key)) or {}) do
    reschedule(M.waitlist(key, name))
    topics.jobs = true
  end
end

-- A tenant gets a turn again once a recalled job has left, or a new job has come first on its list.
local function after_change(list)
  local needs_turn = list.has_recalled_job_left or list.new_firsts[writes.members(list, 1)[1]]
  if needs_turn then
    call('ZADD', list.parent.key, 'XX', 'LT', now, list.name)
  end
  if needs_turn or list.is_shorter then
    reschedule(list.parent)
  end
  list.new_firsts, list.has_recalled_job_left, list.is_shorter = nil
end

-- Called for pending jobs that have a key or are on a waitlist, as they are indexed and unindexed.
function M.track(run, is_added)
  if run.limit_key and not run.waitlisted and not jobs.has_ordered_key(run) then
    writes.count(READY_COUNTS, run.limit_key, is_added and #run.ids or -#run.ids)
  end
  if run.waitlisted or run.recalled_from and not is_added then
    local list = M.list_of(run)
    list.new_firsts = list.new_firsts or {}
    for i, id in ipairs(is_added and run.ids or {}) do
      list.new_firsts[run.headers[i] .. id] = true
    end
    list.has_recalled_job_left = list.has_recalled_job_left or run.recalled_from
    list.is_shorter = list.is_shorter or not is_added
    writes.after_flush(list, after_change)
  end
end

-- Returns how many of these newly pending jobs may be ready. The others are to wait (L4).
function M.room(run)
  local key, rule = run.limit_key, limits.rule_of(run.task)
  local index, room = of_key(key), 0
  if not index.has_new_jobs and not M.names_under(key)[1] then
    local most = rule and min(MOST_READY, rule.concurrency or MOST_READY, rule.rate or MOST_READY) or 1
    room = most - writes.counts(READY_COUNTS, { key })[1] - limits.claims(key)
  end
  index.has_new_jobs = index.has_new_jobs or room < #run.ids
  return room
end

local function recall_from(list, count)
  local key, ids = list.parent.limit_key, writes.members(list, count)
  for i, entry in ipairs(ids) do
    ids[i] = sub(entry, records.HEADER + 1)
  end
  writes.remove_first(list, #ids)
  for _, run in ipairs(jobs.load(ids)) do
    if run.waitlisted == key and run.state == 'pending' then
      jobs.unindex(run, true)
      run.recalled_from = key
      jobs.save(run, 'pending')
      call('ZADD', list.parent.key, 'XX', 'inf', list.name)
    end
  end
  list.first = nil
  reschedule(list.parent)
  return #ids
end

function M.recall(key, task, queue, tenant, count)
  recall_from(list_at(key, task, queue, tenant), count)
  writes.flush()
end

-- Before a claim reads a ready list, this puts back the jobs that were set aside from it, so they keep their place.
function M.recall_unknown(claim, queue, tenant, count)
  for _, name in ipairs(M.names_under(M.NO_KEY)) do
    local task, its_queue = split(name)
    if its_queue == queue and claim.tasks[task] then
      M.recall(M.NO_KEY, task, queue, tenant, count)
    end
  end
end

-- Returns whether a waitlisted job of the same key, task and tenant comes before this ready one (L6).
function M.has_earlier_job(key, job, entry)
  local list = list_at(key, job.task, job.queue, job.tenant)
  list.first = list.first or call('ZRANGE', list.key, '0', '0', 'WITHSCORES')
  local first, score, own_score = list.first[1], tonumber(list.first[2]), -(job.priority or 0)
  if not first or score ~= own_score then
    return first and score < own_score
  end
  local due_at, own_due_at = records.due_at(first), records.due_at(entry)
  return due_at < own_due_at or due_at == own_due_at and records.position(first) < records.position(entry)
end

-- Returns how many jobs it recalled. A worker whose prefetched jobs fill each free slot asks for no slots, and may not
-- prefetch these (C4). One extra job makes its claims stop there, until it has a slot to offer.
local function recheck(claim, waitlist)
  local rule, recalled = rule_for(waitlist), 0
  local count = rule and min(limits.room(waitlist.limit_key, rule), claim.slots + 1) or claim.wanted
  local tenants = count > 0 and writes.due(waitlist, '(inf', count) or {}
  local task, queue = split(waitlist.name)
  for i, tenant in ipairs(tenants) do
    local share = math.ceil((count - recalled) / (#tenants - i + 1))
    recalled = recalled + recall_from(list_at(waitlist.limit_key, task, queue, tenant), min(share, BATCH))
  end
  waitlist.was_rechecked = true
  reschedule(waitlist)
  return recalled
end

-- Yields each task and queue that the claim serves, with the time of its first recheck, up to the time `last`.
local function served(claim, last)
  local queues, page, offset, i = claim.queues and set_of(claim.queues), nil, 0, 0
  return function()
    while true do
      if not page or i == 2 * PAGE then
        page = call('ZRANGE', RECHECKS.key, '-inf', last, 'BYSCORE', 'LIMIT', offset, PAGE, 'WITHSCORES')
        offset, i = offset + PAGE, 0
      end
      i = i + 2
      if not page[i] then
        return nil
      end
      local task, queue = split(page[i - 1])
      if claim.tasks[task] and not claim.paused[queue] and (not queues or queues[queue]) then
        return page[i - 1], tonumber(page[i])
      end
    end
  end
end

function M.recheck_due(claim)
  local left, recalled = RECHECKS_PER_CLAIM + 2 * claim.slots, 0
  for name in served(claim, now) do
    for _, key in ipairs(writes.due(child(RECHECKS, name), now, left)) do
      if recalled < BATCH then
        left, recalled = left - 1, recalled + recheck(claim, M.waitlist(key, name))
      end
    end
    if left == 0 or recalled >= BATCH then
      break
    end
  end
  writes.flush()
end

function M.next_recheck(claim)
  writes.flush()
  local _, moment = served(claim, '(inf')()
  return moment
end

-- Has sweeps work out anew the rechecks of some tasks' waitlists, or of all (L9).
function M.rescan(tasks)
  for _, name in ipairs(writes.members(RECHECKS)) do
    if not tasks or tasks[split(name)] then
      add(RESCANS, name, '0')
    end
  end
end

-- Does a batch of that work, and returns whether more is left.
function M.continue_rescans()
  local left = BATCH
  for _, name in ipairs(call('HRANDFIELD', RESCANS.key, BATCH)) do
    if left > 0 then
      local from = call('HGET', RESCANS.key, name)
      local cursor, page = unpack(call('ZSCAN', child(RECHECKS, name).key, from, 'COUNT', left))
      for i = 1, #page, 2 do
        local waitlist = M.waitlist(page[i], name)
        for _, tenant in ipairs(call('ZRANGE', waitlist.key, 'inf', 'inf', 'BYSCORE', 'LIMIT', '0', BATCH)) do
          add(waitlist, now, tenant)
        end
        reschedule(waitlist)
      end
      writes.put(RESCANS, name, cursor ~= '0' and cursor)
      left, topics.jobs = left - max(#page / 2, 1), true
    end
  end
  writes.flush()
  return call('EXISTS', RESCANS.key) == 1
end

-- Returns the keys of a task and queue's waitlists from a cursor on, each with how many of its jobs wait in them.
function M.count_page(name, cursor)
  local next_cursor, page = unpack(call('ZSCAN', child(RECHECKS, name).key, cursor, 'COUNT', BATCH))
  local counts = {}
  for i = 1, #page, 2 do
    local waitlist, count = M.waitlist(page[i], name), 0
    for _, tenant in ipairs(writes.members(waitlist)) do
      count = count + call('ZCARD', child(waitlist, tenant).key)
    end
    counts[#counts + 1] = { page[i], 0, count }
  end
  return next_cursor, counts
end

return M
