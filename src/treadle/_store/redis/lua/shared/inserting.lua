--include jobs

local KEY_KINDS = { 'idempotency_key', 'unique_key' }

-- Returns the id of the stored job that has each of the ids and keys that these drafts ask for.
local function find_existing(drafts)
  local ids, fields, known = {}, {}, {}
  for i, draft in ipairs(drafts) do
    ids[i] = draft.id
    fields[#fields + 1] = draft.idempotency_key and key_field(draft, 'idempotency_key')
    fields[#fields + 1] = draft.unique_key and key_field(draft, 'unique_key')
  end
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    known[ids[i]] = record and ids[i] or nil
  end
  for i, id in ipairs(values_of(KEYS_TAKEN.key, fields)) do
    known[fields[i]] = id and call('HEXISTS', JOBS.key, id) == 1 and id or nil
  end
  return known
end

-- Returns the id of the job that stands for a draft. If there is none, it adds the draft's id and keys to `known`.
local function stand_in(draft, known)
  local id = known[draft.id]
    or draft.idempotency_key and known[key_field(draft, 'idempotency_key')]
    or draft.unique_key and known[key_field(draft, 'unique_key')]
  if id then
    return id
  end
  known[draft.id] = draft.id
  for i = 1, #KEY_KINDS do
    if draft[KEY_KINDS[i]] then
      known[key_field(draft, KEY_KINDS[i])] = draft.id
    end
  end
end

local function store_new(job)
  if job.idempotency_key then
    add(KEYS_TAKEN, key_field(job, 'idempotency_key'), job.id)
    add(BY_KEY, '0', key_entry(job))
  end
  if job.unique_key then
    add(KEYS_TAKEN, key_field(job, 'unique_key'), job.id)
  end
  add(PAYLOAD, job.id, job.payload)
  if job.meta then
    add(META_DATA, job.id, job.meta)
  end
  local run_at = math.max(now + (job.delay or 0), job.at or 0)
  local expires_at = job.expires_in and now + job.expires_in or job.expires_at
  job.payload, job.meta, job.delay, job.at, job.expires_in = nil
  job.position, job.created_at, job.run_at, job.expires_at = ticket(), now, run_at, expires_at
  save(job, job.blocked and 'blocked' or run_at > now and 'scheduled' or 'pending')
  topics.jobs = true
end

-- Returns, for each draft that another job stands for, the draft's number and that job's id.
local function insert(drafts)
  local known, substitutes = find_existing(drafts), {}
  for i, draft in ipairs(drafts) do
    local id = stand_in(draft, known)
    if not id then
      store_new(draft)
    elseif id ~= draft.id then
      substitutes[#substitutes + 1] = { i, id }
    end
  end
  return substitutes
end
