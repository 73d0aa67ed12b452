#!lua
--include inserting
--include waiting_jobs
--include quotas

local quotas = {}

-- Counts new jobs against the tenant's quotas, or returns the refusal.
local function charge(submission, count)
  local quota = quotas[submission.tenant] or quota_of(submission.tenant)
  local window, per_minute = quota.window, quota.max_per_minute or submission.max_per_minute
  quotas[submission.tenant] = quota
  if count > 0 and per_minute and window.count + count > per_minute then
    local retry_in = count <= per_minute and counting().falls_to(window, per_minute - count) - now or nil
    return { quota = 'max_per_minute', limit = per_minute, retry_in = retry_in }
  elseif count > 0 and quota.max_pending and quota.pending + count > quota.max_pending then
    return { quota = 'max_pending', limit = quota.max_pending }
  end
  quota.pending = quota.pending + count
  for _ = 1, count do
    counting().append(window)
  end
end

local function add_jobs(submission, known)
  local tentative, ids, added, count = setmetatable({}, { __index = known }), {}, {}, 0
  for i, draft in ipairs(submission.jobs) do
    local id = stand_in(draft, tentative)
    ids[i], added[i], count = id or draft.id, not id, id and count or count + 1
  end
  local refusal = charge(submission, count)
  if refusal then
    return refusal
  end
  for i, draft in ipairs(submission.jobs) do
    if added[i] then
      stand_in(draft, known)
      draft.submitted = true
      store_new(draft)
    end
  end
  return { ids = ids, added = added }
end

local function replay(submission)
  flush()
  local job = load_or_repair({ submission.replay })[1]
  local dead = job ~= nil and job.state == 'dead' and job.tenant == submission.tenant
  local refusal = dead and charge(submission, 1)
  if dead and not refusal then
    job.submitted = true
    retry(job)
  end
  return refusal or { ids = { submission.replay }, added = { dead } }
end

local drafts, answers = {}, {}
for _, submission in ipairs(request) do
  for _, draft in ipairs(submission.jobs) do
    drafts[#drafts + 1] = draft
  end
end
local known = find_existing(drafts)
for i, submission in ipairs(request) do
  answers[i] = submission.replay and replay(submission) or add_jobs(submission, known)
end
if #changed_jobs > 0 then
  advance_waiting_jobs()
end
return finish(encode(answers))
