-- A job's record alone decides which indexes it is in. To change a job, `unindex` it, edit it, and `save` it.
--include writes

local JOBS, KEYS_TAKEN = hash('jobs'), hash('keys')
local PAYLOAD, META_DATA, HISTORY = hash('payload'), hash('meta_data'), hash('history')
local RESULT, PROGRESS, LOG = hash('result'), hash('progress'), hash('log')
local TENANT_CLAIMS, SUBMITTED = root('busy'), root('submitted')

-- In a list of jobs, the score is minus the priority and the member is the job's rank. Redis sorts equal scores by the
-- member's bytes, and positive big-endian doubles sort as they compare, so due time and then insertion decide.
local RANK_PREFIX = 16
local pack = struct.pack

local function rank(job)
  return pack('>dd', job.run_at, job.position) .. job.id
end

local function list_of(job)
  return child(child(job.unknown and child(UNKNOWN, job.task) or READY, job.queue), job.tenant)
end

local function find_listings(job, state, cause)
  local name, indexes = state .. SEPARATOR .. job.queue .. SEPARATOR .. job.task, {}
  for _, tenant in ipairs({ job.tenant, job.tenant ~= DEFAULT and OTHERS or nil }) do
    indexes[#indexes + 1] = child(scope(tenant, nil, cause), name)
    indexes[#indexes + 1] = job.group and child(scope(tenant, job.group, cause), name)
  end
  return indexes
end

--lazy waitlists
--lazy causes

local function remove_entry(index, _, member)
  remove(index, member)
end

local NOW = string.format('%.17g', now) -- Redis would otherwise format the number anew for each job.

-- Calls `visit(index, score, member)` for each entry that a job has, except in the listings of its state.
local function each_entry(job, visit)
  local id, state = job.id, job.state
  if job.worker then
    visit(child(CLAIMS, job.worker), state == 'running' and '1' or '0', id)
    if job.lent or job.tenant ~= DEFAULT then
      visit(TENANT_CLAIMS, '0', (job.lent and '' or job.tenant) .. SEPARATOR .. id)
    end
    if job.limit_key then
      visit(waitlists().KEY_CLAIMS, '0', job.limit_key .. SEPARATOR .. id)
    end
  elseif state == 'pending' and job.limit_key and not job.unknown then
    waitlists().each_entry(job, visit)
  elseif state == 'pending' then
    visit(list_of(job), job.priority and -job.priority or '0', rank(job))
  end
  if state == 'scheduled' or state == 'retry' then
    visit(FUTURE, job.run_at, id)
  elseif state == 'completed' or state == 'cancelled' then
    visit(FINISHED, job.finished_at == now and NOW or job.finished_at, id)
  elseif job.cause then
    causes().each_entry(job, visit)
  end
  if job.submitted and not job.finished_at and state ~= 'running' then
    visit(SUBMITTED, '0', job.tenant .. SEPARATOR .. id)
  end
  if job.expires_at and not job.finished_at and not job.worker then
    visit(EXPIRING, job.expires_at, id)
  end
end

-- Neighbours in a batch are mostly alike, so the last job's listing indexes are remembered.
local prev, last_listings = {}, nil

local function listings(job, state)
  if job.task ~= prev.task or job.queue ~= prev.queue or job.tenant ~= prev.tenant or job.group ~= prev.group then
    prev, last_listings = job, {}
  end
  if not last_listings[state] then
    last_listings[state] = find_listings(job, state)
  end
  return last_listings[state]
end

local function unlist(job)
  local indexes = listings(job, job.state)
  for i = 1, #indexes do
    remove(indexes[i], job.id)
  end
end

local function unindex(job)
  each_entry(job, remove_entry)
end

-- Returns the record as it is stored.
local function save(job, state)
  if state ~= job.state then
    if job.state then
      unlist(job)
    end
    local indexes = listings(job, state)
    for i = 1, #indexes do
      add(indexes[i], job.position, job.id)
    end
    job.state = state
  end
  each_entry(job, add)
  local record = encode(job)
  add(JOBS, job.id, record)
  return record
end

-- `kind` is 'idempotency_key' or 'unique_key'.
local function key_field(job, kind)
  return kind .. SEPARATOR .. job.tenant .. SEPARATOR .. job.task .. SEPARATOR .. job[kind]
end

-- The entries start with the idempotency key, so that a key can be found with or without its tenant.
local BY_KEY = root('by_key')

local function key_entry(job)
  return job.idempotency_key .. SEPARATOR .. job.tenant .. SEPARATOR .. job.id
end
