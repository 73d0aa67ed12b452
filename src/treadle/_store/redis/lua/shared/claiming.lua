-- Moving jobs onto the ready shelves, and off them to a worker.
--include ring
--include salvage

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

-- The job that a place in a line stands for, or nothing if the line is out of date or the record is lost.
local function job_at(line, member, id, record, lost)
  local job = parse(id, record)
  if job and job.state == 'pending' and not job.worker and line_of(job) == line and rank(job) == member then
    return job
  end
  remove(line, member)
  if not job then
    lost[line] = lost[line] or {}
    table.insert(lost[line], id)
  end
end

local function salvage_lines(lost)
  for line, ids in pairs(lost) do
    salvage(ids, line.parent.parent == READY and line.name or nil)
  end
end

-- Expired jobs do not count, or they could hide a fresh one from the claim that follows.
local function unpark_from(line, wanted, lost)
  local met = 0
  for _, member, id, record in jobs_on(line, wanted) do
    local job = job_at(line, member, id, record, lost)
    if job then
      withdraw(job)
      job.parked_on = nil
      save(job, 'pending')
      wanted = (job.expires_at or math.huge) > now and wanted - 1 or wanted
    end
    met = met + 1
    if wanted == 0 or met == BATCH then
      return
    end
  end
end

-- Takes back jobs that other workers did not know, in the script that claims, before they can park them again.
local function unpark(demand, known, paused)
  local serves, lost = demand.queues and set_of(demand.queues), {}
  for _, task in ipairs(members(UNKNOWN)) do
    for _, queue in ipairs(known[task] and members(child(UNKNOWN, task)) or {}) do
      if not paused[queue] and (not serves or serves[queue]) then
        unpark_from(child(child(UNKNOWN, task), queue), demand.slots + demand.ahead, lost)
      end
    end
  end
  salvage_lines(lost)
  flush()
end

local function park(job)
  withdraw(job)
  job.parked_on = 'task'
  save(job, 'pending')
  topics.jobs = true
end

local function take(job, line, member, demand, running)
  if job.expires_at then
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

-- Returns the ids and records of the claimed jobs, and whether it gave up before it had seen enough.
local function pick(demand, known, paused)
  local slots, wanted, quick = demand.slots, demand.slots + demand.ahead, set_of(demand.quick)
  local ids, records, turns, lost, hollow = {}, {}, {}, {}, {}
  local count, met, bytes, cut_short = 0, 0, 0, false
  for line, member, id, record in walk(demand, paused, hollow) do
    met = met + 1
    local job = job_at(line, member, id, record, lost)
    if job and job.expires_at and job.expires_at <= now then
      terminate(job, 'cancelled', EXPIRED)
    elseif job and not known[job.task] then
      park(job)
    elseif job then
      if count >= slots and (job.holdable == false or job.interruptions or not quick[job.task]) then
        break
      end
      count = count + 1
      ids[count], records[count], turns[line] = id, take(job, line, member, demand, count <= slots), count
      if job.holdable == false then
        bytes = bytes + call('HSTRLEN', PAYLOAD.key, id)
      end
    end
    cut_short = met - count >= BATCH or bytes > ANSWER_BYTES
    if count == wanted or cut_short then
      break
    end
  end
  salvage_lines(lost)
  rotate(turns, count)
  flush()
  for _, shelf in ipairs(hollow) do
    evicted[#evicted + 1] = shelf.key
    unregister_if_empty(shelf)
  end
  return ids, records, cut_short
end

local function claim(demand)
  if (tonumber(call('ZSCORE', PREFIX .. 'leases', demand.worker)) or 0) <= now then
    return {}, {}, false
  end
  local known, paused = set_of(demand.tasks), set_of(call('SMEMBERS', PREFIX .. 'paused'))
  unpark(demand, known, paused)
  return pick(demand, known, paused)
end
