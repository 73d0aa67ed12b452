-- Inserting jobs (I1 to I5). A draft is a run of new jobs, with their payloads and the options that `store` resolves.

local writes, records, positions, jobs = require('writes'), require('records'), require('positions'), require('jobs')
local add = writes.add

local M = {}
local merges = {} -- What `store` has left for `merge_dropped`.

-- Returns the id of the stored job that has each of the ids and keys that these drafts ask for.
function M.find_existing(drafts)
  local ids, fields, known = {}, {}, {}
  for _, draft in ipairs(drafts) do
    local own, offset = records.with_defaults(draft).ids, #ids
    for i = 1, #own do
      ids[offset + i] = own[i]
    end
    fields[#fields + 1] = jobs.key_field(draft, 'idempotency_key')
    fields[#fields + 1] = jobs.key_field(draft, 'unique_key')
  end
  local found = look_up('HMGET', jobs.RECORDS.key, ids)
  for i = 1, #found do
    if found[i] then
      known[ids[i]] = ids[i]
    end
  end
  for i, id in ipairs(look_up('HMGET', PREFIX .. 'keys', fields)) do
    known[fields[i]] = id and call('HEXISTS', jobs.RECORDS.key, id) == 1 and id or nil
  end
  return known
end

-- Leaves in a draft only the jobs that are new, and adds their ids and keys to `known`. For each of the others, it
-- appends to `dropped` its number in the call and the id of the job that stands for it. `dropped.seen` counts the jobs.
function M.drop_duplicates(draft, known, dropped)
  local idempotency_key, unique_key = jobs.key_field(draft, 'idempotency_key'), jobs.key_field(draft, 'unique_key')
  local ids, payloads, seen, kept = draft.ids, values_of(draft.payloads), dropped.seen or 0, 0
  dropped.seen, draft.payloads = seen + #ids, payloads
  for i = 1, #ids do
    local id, payload = ids[i], payloads[i]
    local same = known[id] or idempotency_key and known[idempotency_key]
    local other = same or unique_key and known[unique_key]
    ids[i] = nil
    if other and not same then
      draft.merges = draft.merges or {}
      table.insert(draft.merges, { other, payload })
    end
    if other then
      dropped[#dropped + 1] = { seen + i, other, id }
    else
      kept = kept + 1
      known[id], known[idempotency_key or id], known[unique_key or id] = id, id, id
      ids[kept], payloads[kept] = id, payload
    end
  end
end

local function put_off_merges(draft)
  local fields = {}
  for name, value in pairs(draft) do
    fields[name] = value
  end
  for _, merge in ipairs(draft.merges) do
    merges[#merges + 1] = { merge[1], fields, merge[2] }
  end
  draft.merges = nil
end

-- Changes the waiting jobs that stand for dropped ones. This flushes, so it comes after all that may refuse the call.
function M.merge_dropped()
  for _, merge in ipairs(merges) do
    require('merging').merge(unpack(merge))
  end
  merges = {}
end

function M.store(run)
  local ids, payloads, meta = run.ids, run.payloads, run.meta
  local rule = require('limits').rule_of(run.task)
  local is_ordered = rule and rule.ordered
  if is_ordered and not (require('limits').key_for(run, rule) and (run.ordered_by or rule.by) == rule.by) then
    run.limit_key = PROVISIONAL .. run.task
  end
  run.ordered_by = nil
  if run.merges then
    put_off_merges(run)
  end
  if #ids == 0 then
    return
  end
  if run.idempotency_key then
    jobs.change_idempotency_key(run, ids[1], run.idempotency_key, true)
  end
  if run.unique_key then
    add(writes.hash('keys'), jobs.key_field(run, 'unique_key'), ids[1])
  end
  local run_at = min(max(now + (run.delay or 0), run.at or 0), now + (run.max_delay or math.huge))
  local before = positions.reserve(#ids) - 1
  local all, stored_payloads, header, headers = positions.ALL, writes.hash('payload'), records.header, { nil }
  for i = 1, #ids do
    headers[i] = header(run_at, before + i, now)
    add(all, before + i, ids[i])
    add(stored_payloads, ids[i], payloads[i])
    if meta then
      add(writes.hash('meta_data'), ids[i], meta)
    end
  end
  run.headers, run.has_meta = headers, meta and true
  run.expires_at = run.expires_in and now + run.expires_in or run.expires_at
  run.payloads, run.meta, run.delay, run.at, run.expires_in, run.max_delay = nil
  if run.replace_key then
    jobs.change_replace_key(run, true)
  end
  jobs.save(run, run.blocked and 'blocked' or run_at > now and 'scheduled' or 'pending', true)
  topics.jobs = true
end

-- Returns the jobs that were dropped.
function M.insert(drafts)
  local known, dropped = M.find_existing(drafts), {}
  for _, draft in ipairs(drafts) do
    M.drop_duplicates(draft, known, dropped)
    M.store(draft)
  end
  M.merge_dropped()
  return dropped
end

-- Returns the id of the stored job that has each job's idempotency key, or else its unique key (I7).
function M.duplicates(keys)
  local known, ids = M.find_existing(keys), {}
  for i, job in ipairs(keys) do
    ids[i] = known[jobs.key_field(job, 'idempotency_key')] or known[jobs.key_field(job, 'unique_key')] or false
  end
  return ids
end

return M
