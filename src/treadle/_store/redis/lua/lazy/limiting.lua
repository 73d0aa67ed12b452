-- A claim's side of limits. Only a worker knows the rules, so all else leaves marks and doubts for claims to settle.
--lazy usage
--lazy offering

local demand, DOUBTS = request.demand, lanes().DOUBTS
local rules, by_name, uses = demand.limits or {}, {}, {}
for _, rule in pairs(rules) do
  by_name[rule.name] = rule
end

local function use_of(key, rule)
  uses[key] = uses[key] or usage().of(key, rule)
  return uses[key]
end

local function has_room(key, rule)
  return usage().room(use_of(key, rule)) > 0
end

-- Replaces the mark of a full key.
local function await(key)
  local moment = call('EXISTS', child(lanes().LANES, key).key) == 1 and usage().opens_at(uses[key])
  if moment then
    add(lanes().marks_of(key), moment, key)
  else
    remove(lanes().marks_of(key), key)
  end
end

-- One job more than the slots keeps the tenant's line, and so its turn, from ending with this claim.
local function look_at(key, rule, lost)
  if not rule or rule.name ~= lanes().name_of(key) or lanes().is_shared(key) ~= not rule.by then
    return offering().offer(key, demand.slots + demand.prefetch, demand, lost)
  end
  local room = usage().room(use_of(key, rule))
  if room > 0 and not rule.by and call('EXISTS', child(lanes().LANES, key).key) == 1 then
    add(lanes().marks_of(key), '-1', key) -- The tenant that gets the offer may turn to more urgent jobs.
  end
  return room > 0 and offering().offer(key, math.min(room, demand.slots + 1), demand, lost) or 0
end

-- Each shelf of marks or doubts that this worker can settle, with its rule.
local function agenda(known)
  local found = {}
  for _, name in ipairs(next(by_name) and members(lanes().MARKS) or {}) do
    found[#found + 1] = by_name[name] and { child(lanes().MARKS, name), by_name[name] }
  end
  for _, task in ipairs(members(DOUBTS)) do
    found[#found + 1] = known[task] and { child(DOUBTS, task), rules[task] }
  end
  return found
end

local KEYS_AT_ONCE = 100 -- Each takes about ten commands.

local function offer_due(known)
  local lost, offered = {}, 0
  for _, item in ipairs(agenda(known)) do
    local shelf, rule = item[1], item[2]
    for _, key in ipairs(due(shelf, now, math.max(KEYS_AT_ONCE, demand.slots))) do
      if offered < BATCH then
        remove(shelf, key)
        offered = offered + look_at(key, rule, lost)
      end
    end
    unregister_if_empty(shelf)
  end
  salvage_lines(lost)
  flush()
end

-- Nothing if the job has no rule, or if the worker must work its key out.
local function key_for(job, rule)
  if not rule or not rule.by then
    return rule and rule.name
  end
  local start = rule.name .. '\31' .. job.tenant .. '\31'
  return job.limit_key and string.sub(job.limit_key, 1, #start) == start and job.limit_key or nil
end

-- Withdraws the job. The doubt brings the rest of its former key after it.
local function rekey(job, key)
  withdraw(job)
  if job.limit_key and job.limit_key ~= key then
    add(child(DOUBTS, job.task), '0', job.limit_key)
  end
  job.limit_key = key
end

local function park(job, key, line, member)
  if job.limit_key == key then
    remove(line, member)
    lanes().revive(lanes().lane_of(job))
  else
    rekey(job, key)
    save(job, 'pending')
  end
end

local function enter(job, key, weight)
  rekey(job, key)
  if key then
    usage().spend(uses[key])
    child(lanes().LANES, key).claimed = true
    if lanes().is_shared(key) then
      offering().spend_turn(lanes().lane_of(job), weight)
    end
  end
end

-- After the walk. Returns when this worker should next look at a key.
local function conclude(known, rested)
  for name, rule in pairs(rested and by_name or {}) do
    if not rule.by then -- Its room may be on offer to a tenant that cannot use it now.
      lanes().stir(name, true)
    end
  end
  flush()
  for key, use in pairs(uses) do
    if usage().room(use) <= 0 then
      await(key)
    end
  end
  flush()
  local soonest
  for _, item in ipairs(agenda(known)) do
    local moment = tonumber(call('ZRANGE', item[1].key, '0', '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')[2])
    soonest = moment and math.min(math.max(moment, now), soonest or math.huge) or soonest
  end
  return soonest
end

return {
  offer_due = offer_due,
  key_for = key_for,
  has_room = has_room,
  rekey = rekey,
  park = park,
  enter = enter,
  conclude = conclude,
}
