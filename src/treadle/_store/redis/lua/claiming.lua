-- Taking jobs from the ready lists (C2 to C7). A claim reads the head of each list and decides each job's fate. It
-- then removes what it has read by rank, and saves one run for each body and fate.

local writes, records = require('writes'), require('records')
local jobs, transitions = require('jobs'), require('transitions')

local M = {}
local HEADER = records.HEADER
local ANSWER_BYTES = 64e6 -- The server serves nobody else while it copies an answer.

local function add_to_answer(found, id, record, body)
  local count = #found.ids + 1
  found.ids[count], found.records[count] = id, record
  if body.has_meta or body.has_history then
    found.has_meta, found.has_history = found.has_meta or body.has_meta, found.has_history or body.has_history
  end
end

-- Claims jobs that the worker will not run, but only end or work out the limit key of. Such a claim is lent, so that
-- it takes none of its tenant's room.
local function claim_extra(claim, run)
  run.worker, run.token, run.lent = claim.worker, claim.token, true
  jobs.save(run, 'pending')
end

-- Claims some of the expired jobs that sweeps have left for a worker (E4).
function M.fetch_expired(claim)
  local key = PREFIX .. 'expiring'
  local left = call('ZCOUNT', key, '+inf', '+inf')
  -- The clock picks the page, or a page of jobs of an unknown task would hide all those behind it.
  local skipped = left > BATCH and math.min(math.floor(now * 1000) % math.ceil(left / BATCH) * BATCH, left - BATCH) or 0
  local ids = left > 0 and call('ZRANGE', key, skipped - left, math.min(skipped + BATCH - left, 0) - 1) or {}
  for i, record in ipairs(look_up('HMGET', jobs.RECORDS.key, ids)) do
    local job = #claim.expired.ids < claim.fetch_expired and records.parse(ids[i], record)
    if job and claim.tasks[job.task] and records.UNFINISHED[job.state] and not job.worker then
      add_to_answer(claim.expired, ids[i], record, job)
      jobs.unindex(job)
      claim_extra(claim, job)
    end
  end
  claim.ask_again = #claim.expired.ids == claim.fetch_expired
  writes.flush()
end

function M.clear_for_attempt(run)
  transitions.free_unique_key(run)
  if run.has_progress then
    require('settling').clear_value(run, 'progress')
  end
end

local function save_claimed(claim, run, state, rule)
  M.clear_for_attempt(run)
  if rule then
    require('limits').count_starts(run.limit_key, rule, #run.ids)
  end
  run.worker, run.token, run.started_at = claim.worker, claim.token, state == 'running' and now or nil
  jobs.save(run, state)
end

local function save(claim, run, fate, kind)
  if fate == 'cancelled' then
    return transitions.cancel(run, transitions.EXPIRED, true)
  end
  jobs.unindex(run, true)
  if fate == 'unknown' then
    run.waitlisted, topics.jobs = run.limit_key or '', true -- Another worker may know the task.
    return jobs.save(run, 'pending')
  elseif fate ~= 'expired' and (kind.key or not (kind.rule and jobs.has_ordered_key(run))) then
    run.limit_key = kind.key -- An unkeyed job keeps an ordered key, since other jobs may be waiting for it (A4).
  end
  if fate == 'waitlisted' or fate == 'behind' or fate == 'set aside' then
    run.waitlisted = fate == 'waitlisted' and kind.key or nil
    run.is_behind, run.is_set_aside = fate == 'behind' or nil, fate == 'set aside' or nil
    claim.has_set_aside = claim.has_set_aside or run.is_set_aside
    jobs.save(run, 'pending')
  elseif fate == 'expired' or fate == 'unkeyed' then
    claim_extra(claim, run)
  else
    save_claimed(claim, run, fate == 'running' and fate or 'pending', kind.rule)
  end
end

-- A kind is what a claim knows of all the jobs on a list that have one body.
local function new_kind(claim, list, body)
  local job = records.run_of(body)
  local rule = job and not claim.is_plain and require('limits').rule_of(job.task)
  local key = rule and require('limits').key_for(job, rule) or nil
  local is_ready = job and job.state == 'pending' and not (job.worker or job.waitlisted or job.is_set_aside)
  local kind = { job = job, body = body, rule = rule, key = key, is_ready = is_ready, runs = {} }
  list.kinds[body] = kind
  return kind
end

local function fate_in_order(kind, id, entry)
  local ordering = require('ordering')
  if ordering.first(kind.key) ~= id then
    return 'behind'
  end
  return records.position(entry) > (ordering.last_in_order(kind.rule) or math.huge) and 'set aside'
end

-- Returns nothing if the job may start, as far as its limit goes.
local function fate_under_limit(claim, list, kind, id, has_slot)
  local limits, entry = require('limits'), list.entries[list.read + 1]
  local fate = kind.rule.ordered and fate_in_order(kind, id, entry)
  if fate or not limits.may_lack_room(kind.rule) then
    return fate
  end
  local room = limits.room_left(kind.key, kind.rule)
  if room <= 0 then
    return 'waitlisted'
  elseif has_slot and not kind.rule.ordered and require('waitlists').has_earlier_job(kind.key, kind.job, entry) then
    list.overtaken = { key = kind.key, task = kind.job.task, count = min(room, claim.slots) }
    return 'reread'
  end
end

-- Claims the others of the job's batch, and returns whether it may start. In the answer they follow a copy of the job.
local function take_batch(claim, list, job, id)
  local record = list.records[list.read + 1]
  local ids, found, runs = require('batching').take(claim, list, job, id)
  if ids and ids[1] then
    local answer = claim.in_batches
    add_to_answer(answer, id, record, job)
    local before = #answer.ids
    for i = 1, #ids do
      answer.ids[before + i], answer.records[before + i] = ids[i], found[i]
    end
    for _, run in ipairs(runs) do
      answer.has_meta, answer.has_history = answer.has_meta or run.has_meta, answer.has_history or run.has_history
      claim.bytes = claim.bytes + (run.prefetchable == false and 8 * 2 ^ 20 / #runs or 0)
    end
    claim.bytes = #answer.ids + claim.batches[job.task].size > BATCH and math.huge or claim.bytes
    writes.flush()
    list.size, list.is_last_page, list.has_batches = list.read + 1, false, true -- The rest of the page is out of date.
  end
  return ids ~= nil
end

-- Returns what becomes of a job, or 'stop' if it needs a slot (C4), or 'reread' if an earlier job is to be recalled.
local function fate_of(claim, list, kind, id, has_slot)
  local job = kind.job
  local is_expired = job.expires_at and job.expires_at <= now
  if is_expired and not (job.has_history and call('HEXISTS', PREFIX .. 'history', id) == 1) then
    return 'cancelled'
  elseif not claim.tasks[job.task] then
    return 'unknown'
  elseif is_expired then
    return 'expired'
  end
  local batch = claim.batches[job.task]
  local fits_batch = not batch or job.batch_key == '' or sub(job.batch_key or '', 1, #batch.prefix) == batch.prefix
  if kind.rule and not kind.key or not fits_batch then
    return 'unkeyed'
  end
  local fate = kind.rule and fate_under_limit(claim, list, kind, id, has_slot)
  if fate then
    return fate
  elseif has_slot then
    if batch and job.batch_key ~= '' and not take_batch(claim, list, job, id) then
      return 'set aside'
    elseif kind.rule then
      require('limits').spend(kind.key)
    end
    return 'running'
  end
  local needs_slot = not claim.quick[job.task] or job.prefetchable == false or job.interruptions or list.share.room
  return (needs_slot or kind.rule) and 'stop' or 'prefetched'
end

-- Reads the head of a list, after removing what was read before. The first page is short, because a job that may not
-- be prefetched ends the claim. Pages grow while jobs are passed over.
local function read_page(claim, list)
  if list.entries then
    writes.remove_first(list.index, list.read)
  end
  local size = list.entries and max(list.has_batches and 1 or list.picks, claim.passed)
    or min(list.picks, claim.slots + 1)
  list.has_batches = nil
  if list.overtaken then
    require('waitlists').recall(list.overtaken.key, list.overtaken.task, list.queue, list.tenant, list.overtaken.count)
  end
  if not claim.is_plain then
    require('waitlists').recall_unknown(claim, list.queue, list.tenant, size)
  end
  local entries, ids = writes.members(list.index, size), {}
  for i = 1, #entries do
    ids[i] = sub(entries[i], HEADER + 1)
  end
  list.entries, list.ids, list.records = entries, ids, look_up('HMGET', jobs.RECORDS.key, ids)
  list.read, list.size, list.is_last_page, list.overtaken = 0, #entries, #entries < size, nil
end

local function add_to_run(claim, kind, fate, id, record)
  local run = kind.runs[fate]
  if not run then
    run = kind.job.ids[1] and records.copy(kind.job) or kind.job
    kind.runs[fate], claim.runs[#claim.runs + 1] = run, { run, fate, kind }
  end
  local count = #run.ids + 1
  run.ids[count], run.headers[count] = id, sub(record, 1, HEADER)
  if run.batch_key and run.batch_key ~= '' and claim.batches[run.task] then
    require('batching').meet(claim, run, id)
  end
  local found = (fate == 'prefetched' or fate == 'running') and claim.jobs or claim[fate]
  if found then
    add_to_answer(found, id, record, run)
    if run.prefetchable == false then -- Only such jobs can be large.
      claim.bytes = claim.bytes + call('HSTRLEN', PREFIX .. 'payload', id)
    end
  end
end

-- After a prefetched job, takes all the jobs of the same kind that follow it on the page. Returns how many.
local function take_alike(claim, list, kind)
  local run, body = kind.runs.prefetched, kind.body
  local entries, ids, found, first = list.entries, list.ids, list.records, list.read
  local run_ids, headers, in_run = run.ids, run.headers, #run.ids - first
  local answer_ids, answer_records, in_answer = claim.jobs.ids, claim.jobs.records, #claim.jobs.ids - first
  for i = first + 1, min(list.size, first + list.picks) do
    local header = sub(entries[i], 1, HEADER)
    if found[i] ~= header .. body then
      break
    end
    run_ids[in_run + i], headers[in_run + i] = ids[i], header
    answer_ids[in_answer + i], answer_records[in_answer + i], list.read = ids[i], found[i], i
  end
  return list.read - first
end

-- Takes a list's next job, and deals with those before it. Returns the job's kind, if there was one.
local function take_next(claim, list, has_slot)
  while claim.passed < BATCH and claim.bytes <= ANSWER_BYTES do
    if list.read == list.size and not list.is_last_page or list.overtaken then
      read_page(claim, list)
    end
    local id, record = list.ids[list.read + 1], list.records[list.read + 1]
    if not id then
      return false
    end
    local body = record and sub(record, HEADER + 1) or ''
    local kind = list.kinds[body] or new_kind(claim, list, body)
    -- The repair of a damaged job may leave its entry behind, so an entry counts only if the record agrees.
    local is_ready = kind.is_ready and sub(record, 1, HEADER) == sub(list.entries[list.read + 1], 1, HEADER)
    local fate = is_ready and fate_of(claim, list, kind, id, has_slot)
    if fate == 'stop' then
      claim.stopped = true
      return false
    elseif fate ~= 'reread' then
      list.read = list.read + 1
      if fate then
        add_to_run(claim, kind, fate, id, record)
      elseif not kind.job then
        table.insert(claim.lost, id)
      end
    end
    if fate == 'prefetched' or fate == 'running' then
      return kind
    end
    claim.passed = claim.passed + 1
  end
  claim.stopped, claim.ask_again = true, true
end

local function take_one(claim, list)
  local room = list.share.room
  local may_take = not (claim.stopped or list.is_done) and (room or 1) > 0
  local kind = may_take and take_next(claim, list, #claim.jobs.ids < claim.slots)
  if kind then
    list.picks, list.share.room = list.picks - 1, room and room - 1
  end
  list.is_done = not kind
  return kind
end

-- A list's `picks` are the jobs that are still to be taken from it, and it has `read` some of the `size` on its page.
local function open_lists(claim, names, picks)
  local lists, tenants = {}, {}
  for i, name in ipairs(names) do
    local queue, tenant = name[1], name[2]
    lists[i] = { queue = queue, tenant = tenant, index = jobs.ready_list(queue, tenant), kinds = {} }
    lists[i].picks, lists[i].read, lists[i].size, tenants[i] = picks and 0 or claim.wanted, 0, 0, tenant
  end
  for _, pick in ipairs(picks or {}) do
    lists[pick + 1].picks = lists[pick + 1].picks + 1
  end
  local shares = not claim.is_plain and require('tenants').shares(tenants, claim.max_concurrent)
  for _, list in ipairs(lists) do
    list.share, list.is_done = shares and shares[list.tenant] or {}, claim.paused[list.queue]
  end
  return lists
end

local function close_list(claim, list)
  if list.entries then
    writes.remove_first(list.index, list.read)
  end
  if list.share.room and list.share.room <= 0 then
    require('tenants').skip(list.queue, list.tenant, list.share)
  elseif list.share.room and not list.is_done and not claim.stopped and #claim.jobs.ids < claim.slots then
    claim.ask_again = true -- One of the tenant's claims may have ended since the survey, and notified nobody.
  end
end

-- Takes a job for each pick from the list that it names. Without picks, it takes all that it can from the only list.
function M.take(claim, names, picks)
  claim.runs, claim.lost, claim.passed, claim.bytes = {}, {}, 0, 0
  local lists = open_lists(claim, names, picks)
  for _, pick in ipairs(picks or {}) do
    take_one(claim, lists[pick + 1])
  end
  local only = not picks and lists[1]
  while only and only.picks > 0 and not only.is_done do
    local kind = take_one(claim, only)
    only.picks = only.picks - (kind and kind.runs.prefetched and take_alike(claim, only, kind) or 0)
  end
  for _, list in ipairs(lists) do
    close_list(claim, list)
  end
  for _, each in ipairs(claim.runs) do
    save(claim, unpack(each))
  end
  if claim.lost[1] then
    require('repair').repair(claim.lost)
  end
  writes.flush()
end

return M
