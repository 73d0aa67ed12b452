-- A job whose record is lost becomes dead, with what its listing still says of it. Its payload is kept.
--include ending
--include loading

local DAMAGED = 'its record in the store is damaged'
local UNKNOWN_TENANT = '(unknown)'

local function unlist(shelf, ids, found)
  for _, name in ipairs(members(shelf)) do
    for i, position in ipairs(call('ZMSCORE', child(shelf, name).key, unpack(ids))) do
      if position then
        remove(child(shelf, name), ids[i])
        local _, queue, task = state_queue_task(name)
        found[ids[i]] = { id = ids[i], queue = queue, task = task, position = tonumber(position), tenant = shelf.name }
      end
    end
  end
end

local function salvage(ids, tenant)
  if #ids == 0 then
    return
  end
  local found = {}
  unlist(scope(OTHERS), ids, found)
  unlist(scope(tenant or DEFAULT), ids, found)
  for _, id in ipairs(ids) do
    for _, shelf in ipairs({ FUTURE, EXPIRING, FINISHED }) do
      remove(shelf, id)
    end
    local job = found[id]
    if job then
      job.tenant = job.tenant == OTHERS and UNKNOWN_TENANT or job.tenant
      job.created_at, job.run_at, job.finished_at, job.error = now, now, now, DAMAGED
      save(job, 'dead')
      damaged[#damaged + 1], topics.results = id, true
    else
      erase_values(id)
    end
  end
end

-- The readable jobs, each once. The others are salvaged.
local function load_or_salvage(ids)
  local by_id, jobs, lost = load_jobs(ids), {}, {}
  for _, id in ipairs(ids) do
    if by_id[id] then
      jobs[#jobs + 1] = by_id[id]
    elseif by_id[id] == false then
      lost[#lost + 1] = id
    end
    by_id[id] = nil
  end
  salvage(lost)
  return jobs
end
