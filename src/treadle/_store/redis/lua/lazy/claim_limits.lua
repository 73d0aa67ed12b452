-- Applying limits in a claim. Only a worker knows the rules, so all other scripts leave rechecks for claims to do.
--lazy limits
--lazy admission

local RECHECKS, RULE_CHECKS = waitlists().RECHECKS, waitlists().RULE_CHECKS
local KEYS_AT_ONCE = 100 -- Rechecking a key takes about ten commands.
local rules, by_name, uses = claim_request.limits or {}, {}, {}
for _, rule in pairs(rules) do
  by_name[rule.name] = rule
end

local function room_of(key, rule)
  uses[key] = uses[key] or limits().of(key, rule)
  return limits().room(uses[key])
end

function M.has_room(key, rule)
  return room_of(key, rule) > 0
end

-- Admits the jobs that a key has room for, and returns how many. If the rule does not fit the key, it admits a claim's
-- worth, for the claim to give them their proper keys. Otherwise it admits at most one more than the worker's slots:
-- that one keeps the claim from emptying the tenant's ready list, which would end the tenant's turn.
local function run_recheck(key, rule, lost)
  if not rule or rule.name ~= waitlists().name_of(key) or waitlists().is_shared(key) ~= not rule.by then
    return admission().admit(key, wanted_jobs, lost)
  end
  local room = room_of(key, rule)
  if room > 0 and not rule.by and waitlists().has_jobs(key) then
    -- The tenant whose job is admitted may turn to more urgent jobs and leave the room unused. With a score below 0,
    -- every claim rechecks the key, but no worker is told to claim for its sake.
    add(waitlists().rechecks_of(key), '-1', key)
  end
  return room > 0 and admission().admit(key, math.min(room, claim_request.slots + 1), lost) or 0
end

-- Returns each index of rechecks or rule checks that this worker can do, with the rule that applies.
local function recheck_indexes(known)
  local found = {}
  for _, name in ipairs(next(by_name) and members(RECHECKS) or {}) do
    found[#found + 1] = by_name[name] and { index = child(RECHECKS, name), rule = by_name[name] }
  end
  for _, task in ipairs(members(RULE_CHECKS)) do
    found[#found + 1] = known[task] and { index = child(RULE_CHECKS, task), rule = rules[task] }
  end
  return found
end

function M.run_due_rechecks(known)
  local lost, admitted = {}, 0
  for _, item in ipairs(recheck_indexes(known)) do
    for _, key in ipairs(due(item.index, now, math.max(KEYS_AT_ONCE, claim_request.slots))) do
      if admitted < BATCH then
        remove(item.index, key)
        admitted = admitted + run_recheck(key, item.rule, lost)
      end
    end
    unregister_if_empty(item.index)
  end
  repair_by_tenant(lost)
  flush()
end

-- Returns a job's limit key under a rule, or nil if the worker must work it out from the job's arguments.
function M.key_for(job, rule)
  if not rule.by then
    return rule.name
  end
  local start = rule.name .. '\31' .. job.tenant .. '\31'
  return job.limit_key and string.sub(job.limit_key, 1, #start) == start and job.limit_key or nil
end

-- Unindexes a job and sets its limit key. If it had another, a rule check makes that key's other jobs follow it.
function M.rekey(job, key)
  unindex(job)
  if job.limit_key and job.limit_key ~= key then
    add(child(RULE_CHECKS, job.task), '0', job.limit_key)
  end
  job.limit_key = key
end

function M.move_to_waitlist(job, key, ready, member)
  if job.limit_key == key then
    remove(ready, member)
    waitlists().stop_skipping(waitlists().waitlist_of(job))
  else
    M.rekey(job, key)
    save(job, 'pending')
  end
end

function M.count_claim(job, key, weight)
  M.rekey(job, key)
  if key then
    limits().spend(uses[key])
    waitlists().queues_of(key).claimed = true
    if waitlists().is_shared(key) then
      admission().spend_turn(waitlists().waitlist_of(job), weight)
    end
  end
end

-- After a walk, moves the recheck of each full key to when the key will have room. If that takes the end of a claim,
-- the key needs no recheck until then. Returns when this worker's next recheck is due.
function M.schedule_rechecks(known, suspended)
  for name, rule in pairs(suspended and by_name or {}) do
    if not rule.by then -- The key's admitted jobs may be those of a tenant that was just suspended.
      waitlists().recheck(name, true)
    end
  end
  flush()
  for key, use in pairs(uses) do
    if limits().room(use) <= 0 then
      local moment = waitlists().has_jobs(key) and limits().opens_at(use)
      if moment then
        add(waitlists().rechecks_of(key), moment, key)
      else
        remove(waitlists().rechecks_of(key), key)
      end
    end
  end
  flush()
  local soonest
  for _, item in ipairs(recheck_indexes(known)) do
    local moment = tonumber(call('ZRANGE', item.index.key, '0', '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')[2])
    soonest = moment and math.min(math.max(moment, now), soonest or math.huge) or soonest
  end
  return soonest
end
