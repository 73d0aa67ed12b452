-- A job's record alone decides which shelves it is on. To change a job: `withdraw` it, edit it, and `save` it.
--include writes

local JOBS, KEYS_TAKEN = hash('jobs'), hash('keys')
local PAYLOAD, META_DATA, HISTORY = hash('payload'), hash('meta_data'), hash('history')
local RESULT, PROGRESS, LOG = hash('result'), hash('progress'), hash('log')
local BUSY, SUBMITTED = root('busy'), root('submitted')

-- Its score is minus its priority, and ties sort by these bytes. Positive big-endian doubles sort as they compare.
local RANK_PREFIX = 16
local pack = struct.pack

local function rank(job)
  return pack('>dd', job.run_at, job.position) .. job.id
end

local function line_of(job)
  return child(child(job.unknown and child(UNKNOWN, job.task) or READY, job.queue), job.tenant)
end

--lazy lanes
--lazy causes

local function take_off(shelf, _, member)
  remove(shelf, member)
end

local NOW = string.format('%.17g', now) -- Redis would format the number anew for each job.

local function each_place(job, visit)
  local id, state = job.id, job.state
  if job.worker then
    visit(child(CLAIMS, job.worker), state == 'running' and '1' or '0', id)
    if job.lent or job.tenant ~= DEFAULT then
      visit(BUSY, '0', (job.lent and '' or job.tenant) .. SEPARATOR .. id)
    end
    if job.limit_key then
      visit(lanes().HOLDERS, '0', job.limit_key .. SEPARATOR .. id)
    end
  elseif state == 'pending' and job.limit_key and not job.unknown then
    lanes().place(job, visit)
  elseif state == 'pending' then
    visit(line_of(job), job.priority and -job.priority or '0', rank(job))
  end
  if state == 'scheduled' or state == 'retry' then
    visit(FUTURE, job.run_at, id)
  elseif state == 'completed' or state == 'cancelled' then
    visit(FINISHED, job.finished_at == now and NOW or job.finished_at, id)
  elseif job.cause then
    causes().place(job, visit)
  end
  if job.submitted and not job.finished_at and state ~= 'running' then
    visit(SUBMITTED, '0', job.tenant .. SEPARATOR .. id)
  end
  if job.expires_at and not job.finished_at and not job.worker then
    visit(EXPIRING, job.expires_at, id)
  end
end

local function find_listings(job, state)
  local name, shelves = state .. SEPARATOR .. job.queue .. SEPARATOR .. job.task, {}
  for _, tenant in ipairs({ job.tenant, job.tenant ~= DEFAULT and OTHERS or nil }) do
    shelves[#shelves + 1] = child(scope(tenant), name)
    shelves[#shelves + 1] = job.group and child(scope(tenant, job.group), name)
  end
  return shelves
end

-- Neighbours in a batch are mostly alike, so the last job's shelves are remembered.
local last, last_listings = {}, nil

local function listings(job, state)
  if job.task ~= last.task or job.queue ~= last.queue or job.tenant ~= last.tenant or job.group ~= last.group then
    last, last_listings = job, {}
  end
  if not last_listings[state] then
    last_listings[state] = find_listings(job, state)
  end
  return last_listings[state]
end

local function unlist(job)
  local shelves = listings(job, job.state)
  for i = 1, #shelves do
    remove(shelves[i], job.id)
  end
end

local function withdraw(job)
  each_place(job, take_off)
end

-- Returns the record as it is stored.
local function save(job, state)
  if state ~= job.state then
    if job.state then
      unlist(job)
    end
    local shelves = listings(job, state)
    for i = 1, #shelves do
      add(shelves[i], job.position, job.id)
    end
    job.state = state
  end
  each_place(job, add)
  local record = encode(job)
  add(JOBS, job.id, record)
  return record
end

-- `kind` is 'idempotency_key' or 'unique_key'.
local function key_field(job, kind)
  return kind .. SEPARATOR .. job.tenant .. SEPARATOR .. job.task .. SEPARATOR .. job[kind]
end

-- Sorted by name, so that a key can be found with or without its tenant.
local BY_KEY = root('by_key')

local function key_entry(job)
  return job.idempotency_key .. SEPARATOR .. job.tenant .. SEPARATOR .. job.id
end
