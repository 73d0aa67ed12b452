-- Moving jobs onto the ready lists, and off them to a worker.
--include fairness
--include repair
--lazy unknown_tasks
--lazy claim_limits

local function next_due()
  return tonumber(call('ZRANGE', FUTURE.key, '0', '0', 'WITHSCORES')[2])
end

-- Makes a batch of due jobs pending, and returns when the next one is due.
local function promote()
  local moment = next_due()
  if not moment or moment > now then
    return moment
  end
  for _, job in ipairs(load_or_repair(due(FUTURE, now))) do
    unindex(job)
    save(job, 'pending')
  end
  topics.jobs = true
  flush()
  return next_due()
end

local function set_aside(job)
  if job.limit_key then -- Perhaps no worker has a rule for this key any more, which would strand its other jobs.
    waitlists().recheck_rule(job.limit_key)
  end
  unindex(job)
  job.unknown = true
  save(job, 'pending')
  topics.jobs = true
end

-- Claims an unindexed job that the worker will not run, but only end or work out the limit key of. Such a claim is
-- lent, so that it takes none of its tenant's room.
local function claim_extra(job, extra)
  job.worker, job.token, job.lent, job.unknown = claim_request.worker, claim_request.token, true, nil
  table.insert(extra.ids, job.id)
  table.insert(extra.records, save(job, 'pending'))
end

-- Claims some of the expired jobs that sweeps have left for a worker. Returns whether more may be left.
local function fetch_expired(known, expired)
  local ids = call('ZRANGE', EXPIRING.key, '+inf', '+inf', 'BYSCORE', 'LIMIT', '0', BATCH)
  for _, job in ipairs(load_or_repair(ids)) do
    if known[job.task] and #expired.ids < claim_request.fetch_expired then
      unindex(job)
      claim_extra(job, expired)
    end
  end
  flush()
  return #expired.ids == claim_request.fetch_expired
end

local function take(job, list, member, running)
  if job.expires_at or job.submitted then
    unindex(job)
  else
    remove(list, member) -- This is all that `unindex` would do, and it saves working out the rank again.
  end
  if job.unique_key then
    free_key(job, 'unique_key')
  end
  if job.has_progress then
    remove(PROGRESS, job.id)
    job.has_progress = nil
  end
  job.worker, job.token, job.started_at = claim_request.worker, claim_request.token, running and now or nil
  return save(job, running and 'running' or 'pending')
end

-- The server serves nobody else while it copies an answer. Only jobs that may not be prefetched can be large.
local ANSWER_BYTES = 64e6

-- Fills in the ids and records of the claimed, the unkeyed and the expired jobs. Returns whether it stopped early, to
-- bound its work or its answer, and whether it suspended a tenant.
local function pick(known, paused, claimed, unkeyed, expired)
  local slots, quick, rules = claim_request.slots, set_of(claim_request.quick), claim_request.limits
  local walk, ids, records, lost = { share_of = share_of, lists = {} }, claimed.ids, claimed.records, {}
  local count, met, bytes, cut_short = 0, 0, 0, false
  for list, member, id, record in queues_in_turn(paused, walk) do
    met = met + 1
    local job, share = job_at(list, member, id, record, lost, list_of), list.share
    local rule = job and rules and rules[job.task]
    local key = rule and claim_limits().key_for(job, rule) or nil
    local is_expired = job and job.expires_at and job.expires_at <= now
    if is_expired and call('HEXISTS', HISTORY.key, id) == 0 then
      terminate(job, 'cancelled', EXPIRED)
    elseif job and not known[job.task] then
      set_aside(job)
      claimed.limited = claimed.limited or job.limit_key
    elseif is_expired then
      unindex(job)
      claim_extra(job, expired)
    elseif rule and not key then
      claim_limits().rekey(job, nil)
      claim_extra(job, unkeyed)
    elseif rule and not claim_limits().has_room(key, rule) then
      claim_limits().move_to_waitlist(job, key, list, member)
    elseif job then
      local needs_slot = rule or share.room or job.holdable == false or job.interruptions or not quick[job.task] -- C4
      if count >= slots and needs_slot then
        break
      end
      if key or job.limit_key then
        claim_limits().count_claim(job, key, share.weight)
        claimed.limited = true
      end
      count = count + 1
      ids[count], records[count] = id, take(job, list, member, count <= slots)
      list.left, list.last, share.room = list.left - 1, count, share.room and share.room - 1
    end
    if job and job.holdable == false and job.worker then
      bytes = bytes + call('HSTRLEN', PAYLOAD.key, id)
    end
    if count == wanted_jobs then
      break
    elseif met - count >= BATCH or bytes > ANSWER_BYTES then
      cut_short, list.left, list.last = true, 0, count + 1 -- End this tenant's turn, or it could hold up the others.
      break
    end
  end
  repair_by_tenant(lost)
  return cut_short, save_places(walk, count + 1)
end

-- Returns when the worker should ask again, or nil if it can wait for a notification.
local function claim(claimed, unkeyed, expired)
  if (tonumber(call('ZSCORE', PREFIX .. 'leases', claim_request.worker)) or 0) <= now then
    return nil
  end
  local known, paused, limited, more = set_of(claim_request.tasks), {}, claim_request.limits, false
  local more_expired = claim_request.fetch_expired and fetch_expired(known, expired)
  if call('EXISTS', PREFIX .. 'paused', PREFIX .. 'full', PREFIX .. 'doubts', UNKNOWN.key) > 0 then
    paused = set_of(call('SMEMBERS', PREFIX .. 'paused'))
    more = tenants().resume_below(claim_request.max_concurrent)
    more = unknown_tasks().take_back(known, paused) or more
    limited = limited or call('EXISTS', PREFIX .. 'doubts') == 1
  end
  if limited then
    claim_limits().run_due_rechecks(known)
  end
  local cut_short, suspended = pick(known, paused, claimed, unkeyed, expired)
  flush()
  local moment = (limited or claimed.limited) and claim_limits().schedule_rechecks(known, suspended) or nil
  report_missing_indexes()
  return (cut_short or more_expired or more and #claimed.ids < claim_request.slots) and now or moment
end
