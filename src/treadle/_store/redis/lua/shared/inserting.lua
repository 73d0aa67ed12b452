--include jobs

local KEY_KINDS = { 'idempotency_key', 'unique_key' }

-- The stored job that has each of the keys that these drafts ask for.
local function key_holders(drafts)
  local fields, holders = {}, {}
  for _, draft in ipairs(drafts) do
    for _, kind in ipairs(KEY_KINDS) do
      fields[#fields + 1] = draft[kind] and key_field(draft, kind)
    end
  end
  for i, id in ipairs(values_of(KEYS_TAKEN.key, fields)) do
    holders[fields[i]] = id and call('HEXISTS', JOBS.key, id) == 1 and id
  end
  return holders
end

local function admit(job, holders)
  for _, kind in ipairs(KEY_KINDS) do
    if job[kind] then
      holders[key_field(job, kind)] = job.id
      add(KEYS_TAKEN, key_field(job, kind), job.id)
    end
  end
  add(PAYLOAD, job.id, job.payload)
  if job.meta then
    add(META_DATA, job.id, job.meta)
  end
  local run_at = math.max(now + (job.delay or 0), job.at or 0)
  local expires_at = job.expires_in and now + job.expires_in or job.expires_at
  job.payload, job.meta, job.delay, job.at, job.expires_in = nil
  job.position, job.created_at, job.run_at, job.expires_at = ticket(), now, run_at, expires_at
  save(job, run_at > now and 'scheduled' or 'pending')
  topics.jobs = true
end

-- Returns, for each draft that another job stands for, its index and that job's id.
local function insert(drafts)
  local ids, substitutes, admitted = {}, {}, {}
  for i, draft in ipairs(drafts) do
    ids[i] = draft.id
  end
  local stored, holders = values_of(JOBS.key, ids), key_holders(drafts)
  for i, draft in ipairs(drafts) do
    if not stored[i] and not admitted[draft.id] then
      local holder = draft.idempotency_key and holders[key_field(draft, 'idempotency_key')]
        or draft.unique_key and holders[key_field(draft, 'unique_key')]
      if holder then
        substitutes[#substitutes + 1] = { i, holder }
      else
        admit(draft, holders)
        admitted[draft.id] = true
      end
    end
  end
  return substitutes
end
