-- Repairing the jobs whose record is lost or damaged. Such a job becomes dead, with its payload and what its listing
-- still says of it. One that was only waiting to be pruned is removed instead, so that nobody retries it.
--include transitions
--include codec
--include listing

local DAMAGED = 'its record in the store is damaged'
local UNKNOWN_TENANT = '(unknown)'

-- Returns the ids that an index may contain. Asking 3,000 small indexes for each id of a deleted batch took 1.7 s.
local function candidates(index, ids, wanted)
  if call('ZCARD', index.key) >= #ids then
    return ids
  end
  local present = {}
  for _, id in ipairs(members(index)) do
    present[#present + 1] = wanted[id] and id
  end
  return present
end

local function search(tenant, ids, found)
  local listing, wanted = scope(tenant), set_of(ids)
  for _, name in ipairs(members(listing)) do
    local index = child(listing, name)
    local asked = candidates(index, ids, wanted)
    for i, position in ipairs(#asked > 0 and call('ZMSCORE', index.key, unpack(asked)) or {}) do
      if position then
        remove(index, asked[i])
        local state, queue, task = state_queue_task(name)
        local job = { id = asked[i], queue = queue, task = task, position = tonumber(position), tenant = tenant }
        job.blocked = state == 'blocked' or nil
        found[job.id] = state ~= 'completed' and state ~= 'cancelled' and job
      end
    end
  end
end

local function rebuild(job, workers)
  for _, worker in ipairs(workers) do
    remove(child(CLAIMS, worker), job.id)
  end
  job.tenant = job.tenant == OTHERS and UNKNOWN_TENANT or job.tenant
  job.created_at, job.run_at, job.finished_at, job.error = now, now, now, DAMAGED
  job.cause = 'damaged in the store'
  save(job, 'dead')
  damaged[#damaged + 1], changed_jobs[#changed_jobs + 1], topics.results = job.id, job.id, true
end

-- An id that was never stored, or was deleted, is in no listing, so no job is rebuilt for it.
local function repair(ids, tenant)
  if #ids == 0 then
    return
  end
  local found, workers = {}, members(CLAIMS)
  search(OTHERS, ids, found)
  search(tenant or DEFAULT, ids, found)
  for _, id in ipairs(ids) do
    for _, index in ipairs({ FUTURE, EXPIRING, FINISHED }) do
      remove(index, id)
    end
    if found[id] then
      rebuild(found[id], workers)
    else
      erase_values(id)
    end
  end
end

-- Returns the readable jobs, each once, and repairs the others.
local function load_or_repair(ids)
  local jobs, lost, seen = {}, {}, {}
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    if not seen[ids[i]] then
      local job = parse(ids[i], record)
      table.insert(job and jobs or lost, job or ids[i])
      seen[ids[i]] = true
    end
  end
  repair(lost)
  return jobs
end

-- Returns the job that an entry of a list stands for, if its record agrees that it belongs there, as `home_of` tells.
-- Otherwise it removes the entry, and if the record is unreadable adds the id to `lost`, for `repair_by_tenant`.
local function job_at(list, member, id, record, lost, home_of)
  local job = parse(id, record)
  if job and job.state == 'pending' and not job.worker and home_of(job) == list and rank(job) == member then
    return job
  end
  remove(list, member)
  if not job then
    lost[list.name] = lost[list.name] or {}
    table.insert(lost[list.name], id)
  end
end

local function repair_by_tenant(lost)
  for tenant, ids in pairs(lost) do
    repair(ids, tenant)
  end
end
