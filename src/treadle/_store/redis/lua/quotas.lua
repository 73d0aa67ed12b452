-- Submissions, and the quotas that they count against (Q1 to Q3).

local writes, jobs, tenants, windows = require('writes'), require('jobs'), require('tenants'), require('windows')

local M = {}
local WAITING = { 'scheduled', 'blocked', 'pending', 'retry' }
local quotas = {}

local function quota_of(tenant)
  local quota = tenants.settings_of(tenant)
  quota.pending = call('ZLEXCOUNT', PREFIX .. 'submitted', '[' .. tenant .. SEPARATOR, '(' .. tenant .. '\1')
  quota.window = windows.open('submissions', tenant, 60)
  return quota
end

-- Counts new jobs against the tenant's quotas, or returns the refusal.
local function charge(submission, count)
  if count == 0 then
    return nil
  end
  local quota = quotas[submission.tenant] or quota_of(submission.tenant)
  local window, per_minute = quota.window, quota.max_per_minute or submission.max_per_minute
  quotas[submission.tenant] = quota
  if per_minute and window.count + count > per_minute then
    local retry_in = count <= per_minute and windows.falls_to(window, per_minute - count) - now or nil
    return { quota = 'max_per_minute', limit = per_minute, retry_in = retry_in }
  elseif quota.max_pending and quota.pending + count > quota.max_pending then
    return { quota = 'max_pending', limit = quota.max_pending }
  end
  quota.pending = quota.pending + count
  windows.append(window, count)
end

local function add_jobs(submission, known)
  local inserting, tentative, dropped, count = require('inserting'), setmetatable({}, { __index = known }), {}, 0
  for _, draft in ipairs(submission.drafts) do
    inserting.drop_duplicates(draft, tentative, dropped)
    count = count + #draft.ids
  end
  local refusal = charge(submission, count)
  if refusal then
    return refusal
  end
  for name, id in pairs(tentative) do
    known[name] = id
  end
  for _, draft in ipairs(submission.drafts) do
    draft.submitted = true
    inserting.store(draft)
  end
  return { dropped = { unpack(dropped) } }
end

local function replay(submission)
  writes.flush()
  local job = jobs.load({ submission.replay })[1]
  local is_dead = job ~= nil and job.state == 'dead' and job.tenant == submission.tenant
  local refusal = is_dead and charge(submission, 1)
  if is_dead and not refusal then
    job.submitted = true
    require('transitions').retry(job)
  end
  return refusal or { replayed = is_dead }
end

function M.submit(submissions)
  local drafts, answers = {}, {}
  for _, submission in ipairs(submissions) do
    for _, draft in ipairs(submission.drafts) do
      drafts[#drafts + 1] = draft
    end
  end
  local known = require('inserting').find_existing(drafts)
  for i, submission in ipairs(submissions) do
    answers[i] = submission.replay and replay(submission) or add_jobs(submission, known)
  end
  require('inserting').merge_dropped()
  if loaded.transitions then
    loaded.transitions.advance_waiting_jobs()
  end
  return encode(answers)
end

-- Returns a `TenantRecord` for each name.
function M.tenants(names)
  local found = {}
  for i, name in ipairs(names) do
    local tenant = quota_of(name)
    local window = tenant.window
    tenant.name, tenant.running, tenant.waiting, tenant.submitted = name, tenants.running(name), 0, window.count
    tenant.reset_in, tenant.window = window.count > 0 and windows.falls_to(window, window.count - 1) - now or 0, nil
    for _, count in ipairs(require('listing').counts({ tenant = name, states = WAITING })) do
      tenant.waiting = tenant.waiting + count[1]
    end
    found[i] = encode(tenant)
  end
  return found
end

return M
