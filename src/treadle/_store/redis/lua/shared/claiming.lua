-- Moving jobs onto the ready shelves, and off them to a worker.
--include queues
--include lines
--lazy unknown
--lazy limiting

local function next_due()
  return tonumber(call('ZRANGE', FUTURE.key, '0', '0', 'WITHSCORES')[2])
end

-- Makes a batch of due jobs pending, and returns when the next one is due.
local function promote()
  local moment = next_due()
  if not moment or moment > now then
    return moment
  end
  for _, job in ipairs(load_or_salvage(due(FUTURE, now))) do
    withdraw(job)
    save(job, 'pending')
  end
  topics.jobs = true
  flush()
  return next_due()
end

local function park_unknown(job)
  if job.limit_key then -- The jobs behind it may have no rule any more.
    lanes().doubt(job.limit_key)
  end
  withdraw(job)
  job.unknown = true
  save(job, 'pending')
  topics.jobs = true
end

-- It will not run under this claim, so it takes none of its tenant's room.
local function hold_unkeyed(job, demand)
  limiting().rekey(job, nil)
  job.worker, job.token, job.lent = demand.worker, demand.token, true
  return save(job, 'pending')
end

-- The worker is only to end this job, so the job takes none of its tenant's room.
local function hold_expired(job, demand, expired)
  withdraw(job)
  job.worker, job.token, job.lent, job.unknown = demand.worker, demand.token, true, nil
  table.insert(expired[1], job.id)
  table.insert(expired[2], save(job, 'pending'))
end

-- Claims some of the expired jobs that sweeps have left for a worker. Returns whether more may be left.
local function fetch_expired(demand, known, expired)
  local ids = call('ZRANGE', EXPIRING.key, '+inf', '+inf', 'BYSCORE', 'LIMIT', '0', BATCH)
  for _, job in ipairs(load_or_salvage(ids)) do
    if known[job.task] and #expired[1] < demand.fetch_expired then
      hold_expired(job, demand, expired)
    end
  end
  flush()
  return #expired[1] == demand.fetch_expired
end

local function take(job, line, member, demand, running)
  if job.expires_at or job.submitted then
    withdraw(job)
  else
    remove(line, member) -- The same, without working out the rank again.
  end
  if job.unique_key then
    free_key(job, 'unique_key')
  end
  if job.has_progress then
    remove(PROGRESS, job.id)
    job.has_progress = nil
  end
  job.worker, job.token, job.started_at = demand.worker, demand.token, running and now or nil
  return save(job, running and 'running' or 'pending')
end

-- The server serves nobody else while it copies an answer. Only a job that cannot be held may be large.
local ANSWER_BYTES = 64e6

-- Fills in the ids and records of the claimed, the unkeyed and the expired jobs. Returns whether it gave up before it
-- had seen enough, and whether a tenant came to rest.
local function pick(demand, known, paused, claimed, unkeyed, expired)
  local slots, wanted, quick, rules = demand.slots, demand.slots + demand.prefetch, set_of(demand.quick), demand.limits
  local walk, ids, records, lost = { stride = demand.stride, most = wanted, lines = {} }, claimed[1], claimed[2], {}
  local count, met, bytes, cut_short = 0, 0, 0, false
  function walk.share_of(tenant)
    return share_of(tenant, demand.max_concurrent)
  end
  for line, member, id, record in queues_in_turn(demand, paused, walk) do
    met = met + 1
    local job, share = job_at(line, member, id, record, lost, line_of), line.share
    local rule = job and rules and rules[job.task]
    local key = rule and limiting().key_for(job, rule) or nil
    local is_expired = job and job.expires_at and job.expires_at <= now
    if is_expired and call('HEXISTS', HISTORY.key, id) == 0 then
      terminate(job, 'cancelled', EXPIRED)
    elseif job and not known[job.task] then
      park_unknown(job)
      claimed.limited = claimed.limited or job.limit_key
    elseif is_expired then
      hold_expired(job, demand, expired)
    elseif rule and not key then
      table.insert(unkeyed[1], id)
      table.insert(unkeyed[2], hold_unkeyed(job, demand))
    elseif rule and not limiting().has_room(key, rule) then
      limiting().park(job, key, line, member)
    elseif job then
      if count >= slots and (rule or share.room or job.holdable == false or job.interruptions or not quick[job.task]) then
        break
      end
      if key or job.limit_key then
        limiting().enter(job, key, share.weight)
        claimed.limited = true
      end
      count = count + 1
      ids[count], records[count] = id, take(job, line, member, demand, count <= slots)
      line.left, line.last, share.room = line.left - 1, count, share.room and share.room - 1
    end
    if job and job.holdable == false and job.worker then
      bytes = bytes + call('HSTRLEN', PAYLOAD.key, id)
    end
    if count == wanted then
      break
    elseif met - count >= BATCH or bytes > ANSWER_BYTES then
      cut_short, line.left, line.last = true, 0, count + 1 -- The others must not wait for all that is left here.
      break
    end
  end
  salvage_lines(lost)
  return cut_short, rotate(walk, count + 1)
end

-- Returns when to ask again, if that is not up to a wake-up.
local function claim(demand, claimed, unkeyed, expired)
  if (tonumber(call('ZSCORE', PREFIX .. 'leases', demand.worker)) or 0) <= now then
    return nil
  end
  local known, paused, limited, more = set_of(demand.tasks), {}, demand.limits, false
  local more_expired = demand.fetch_expired and fetch_expired(demand, known, expired)
  if call('EXISTS', PREFIX .. 'paused', PREFIX .. 'full', PREFIX .. 'doubts', UNKNOWN.key) > 0 then
    paused = set_of(call('SMEMBERS', PREFIX .. 'paused'))
    more = tenants().wake_below(demand.max_concurrent)
    more = unknown().take_back(demand, known, paused) or more
    limited = limited or call('EXISTS', PREFIX .. 'doubts') == 1
  end
  if limited then
    limiting().offer_due(known)
  end
  local cut_short, rested = pick(demand, known, paused, claimed, unkeyed, expired)
  flush()
  local moment = (limited or claimed.limited) and limiting().conclude(known, rested) or nil
  drop_hollow()
  return (cut_short or more_expired or more and #claimed[1] < demand.slots) and now or moment
end
