-- Repairs for what a lost record, a lost key or a changed rule would leave wrong for ever. Each sweep checks a sample.
--include waiting_jobs

local SAMPLE = 100

-- Samples a set of names with job ids. It removes each entry whose job lacks `field`, and passes its name to `removed`.
local function audit(set, field, removed)
  local entries, names, ids = call('ZRANDMEMBER', set.key, SAMPLE), {}, {}
  for i, entry in ipairs(entries) do
    names[i], ids[i] = string.match(entry, '^(%Z*)%z(.*)$')
  end
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    if not (parse(ids[i], record) or {})[field] then
      remove(set, entries[i])
      removed(names[i])
    end
  end
end

-- Gives a new place in the queue to each tenant that is suspended there but has no saved place to be resumed to.
local function restore_places(queue)
  local places = call('ZRANDMEMBER', queue.key, SAMPLE, 'WITHSCORES')
  for i = 1, #places, 2 do
    local tenant, at_back = places[i], places[i + 1] == 'inf'
    if at_back and not (tenants().is_suspended(tenant) and call('ZSCORE', tenants().places_of(tenant), queue.name)) then
      add(queue, ticket(), tenant)
      topics.jobs = true
    end
  end
end

-- A suspended tenant without claims has no claim whose end would resume it.
local function resume_idle()
  for _, tenant in ipairs(call('ZRANDMEMBER', PREFIX .. 'full', SAMPLE)) do
    if tenants().running(tenant) == 0 and tenants().settings_of(tenant).max_concurrent ~= 0 then
      freed_tenants[tenant] = true
    end
  end
end

-- Returns the first waitlist below a limit key's index, and that waitlist's first rank.
local function first_waitlist(index)
  for _ = 1, 3 do
    local name = members(index, 1)[1]
    if not name then
      return unregister_if_empty(index)
    elseif index.parent.parent and index.parent.parent.parent then
      return index, name
    end
    index = child(index, name)
  end
end

-- Asks claims to check some limit keys against their rules, going through the keys in order from one sweep to the next.
-- That wakes no worker, because most of these keys are simply full.
local function recheck_rules()
  local RULE_CHECKS, last, lost = waitlists().RULE_CHECKS, call('HGET', META, 'doubted'), {}
  local start = last and '(' .. last or '-'
  local keys = call('ZRANGE', waitlists().BY_LIMIT_KEY.key, start, '+', 'BYLEX', 'LIMIT', '0', SAMPLE)
  for _, key in ipairs(keys) do
    local waitlist, member = first_waitlist(waitlists().queues_of(key))
    local id = waitlist and string.sub(member, RANK_PREFIX + 1)
    local job = waitlist and job_at(waitlist, member, id, call('HGET', JOBS.key, id), lost, waitlists().waitlist_of)
    if job then
      add(waitlists().tasks_of(key), '0', job.task) -- The key's set of tasks may have been evicted.
      waitlists().recheck_rule(key)
    else
      waitlists().recheck(key)
    end
  end
  repair_by_tenant(lost)
  if last or keys[SAMPLE] then
    put(hash('meta'), 'doubted', keys[SAMPLE])
  elseif #keys == 0 then
    for _, task in ipairs(members(RULE_CHECKS)) do
      call('UNLINK', child(RULE_CHECKS, task).key, RULE_CHECKS.key)
    end
  end
end

local function repair_sample()
  audit(TENANT_CLAIMS, 'worker', function(tenant)
    freed_tenants[tenant] = true
  end)
  audit(waitlists().KEY_CLAIMS, 'worker', waitlists().recheck)
  audit(SUBMITTED, 'submitted', function() end)
  for _, queue in ipairs(members(READY)) do
    restore_places(child(READY, queue))
  end
  flush()
  resume_idle()
  recheck_rules()
  flush()
end
