-- A job whose record is lost becomes dead, with its payload and what its listing still says of it. One that was only
-- waiting to be pruned is removed, so that nobody retries it.
--include ending
--include parsing
--include listings

local DAMAGED = 'its record in the store is damaged'
local UNKNOWN_TENANT = '(unknown)'

-- Those of the ids that a shelf may hold. Asking 3,000 small shelves for each id of a deleted batch took 1.7 s.
local function candidates(shelf, ids, wanted)
  if call('ZCARD', shelf.key) >= #ids then
    return ids
  end
  local held = {}
  for _, id in ipairs(members(shelf)) do
    held[#held + 1] = wanted[id] and id
  end
  return held
end

local function search(tenant, ids, found)
  local listing, wanted = scope(tenant), set_of(ids)
  for _, name in ipairs(members(listing)) do
    local shelf = child(listing, name)
    local asked = candidates(shelf, ids, wanted)
    for i, position in ipairs(#asked > 0 and call('ZMSCORE', shelf.key, unpack(asked)) or {}) do
      if position then
        remove(shelf, asked[i])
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
  damaged[#damaged + 1], turned[#turned + 1], topics.results = job.id, job.id, true
end

-- An id that was never stored, or was deleted, is in no listing and so comes to nothing.
local function salvage(ids, tenant)
  if #ids == 0 then
    return
  end
  local found, workers = {}, members(CLAIMS)
  search(OTHERS, ids, found)
  search(tenant or DEFAULT, ids, found)
  for _, id in ipairs(ids) do
    for _, shelf in ipairs({ FUTURE, EXPIRING, FINISHED }) do
      remove(shelf, id)
    end
    if found[id] then
      rebuild(found[id], workers)
    else
      erase_values(id)
    end
  end
end

-- The readable jobs, each once. The others are salvaged.
local function load_or_salvage(ids)
  local jobs, lost, seen = {}, {}, {}
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    if not seen[ids[i]] then
      local job = parse(ids[i], record)
      table.insert(job and jobs or lost, job or ids[i])
      seen[ids[i]] = true
    end
  end
  salvage(lost)
  return jobs
end
