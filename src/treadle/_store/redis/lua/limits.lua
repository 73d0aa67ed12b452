-- The stored rules (L9), and how much room a limit key has under one (L1).

local writes = require('writes')

local M = { ORDERED_TASKS = PREFIX .. 'ordered_tasks' }
local RULES, KEY_SEPARATOR = writes.hash('limits'), '\31'
local OVERRIDES = PREFIX .. join('documents', 'limit')
local rules, rooms, spent, has_overrides, has_holds = {}, {}, {}, nil, nil

function M.rule_of(task)
  if rules[task] == nil then
    local stored = call('HGET', RULES.key, task)
    rules[task] = stored and decode(stored)
  end
  return rules[task]
end

local function starts_with(text, start)
  return sub(text, 1, #start) == start
end

local function stem_of(rule)
  return rule.ordered and ORDERED .. rule.name or rule.name
end

function M.fits(key, rule)
  return rule.by and starts_with(key, stem_of(rule) .. KEY_SEPARATOR) or not rule.by and key == stem_of(rule)
end

-- Returns a job's limit key under a rule, or nil if a worker must work it out (L8, A4).
function M.key_for(job, rule)
  if not rule.by then
    return (not rule.ordered or job.limit_key == stem_of(rule)) and stem_of(rule) or nil
  end
  local start = stem_of(rule) .. KEY_SEPARATOR .. job.tenant .. KEY_SEPARATOR
  return job.limit_key and starts_with(job.limit_key, start) and job.limit_key or nil
end

-- Returns the rule with the numbers that are in force for a key (L10).
local function in_force(key, rule)
  has_overrides = has_overrides or call('EXISTS', OVERRIDES)
  if has_overrides == 0 then
    return rule
  end
  local value = string.match(key, '\31[^\31]*\31"*(.-)"*$')
  local found = { concurrency = rule.concurrency, rate = rule.rate, window = rule.window }
  for _, text in ipairs(call('HMGET', OVERRIDES, rule.name, value and rule.name .. KEY_SEPARATOR .. value or '')) do
    local override = text and cjson.decode(text) or {}
    found.concurrency = not rule.ordered and override.concurrency or found.concurrency
    found.rate, found.window = override.rate or found.rate, override.window or found.window
  end
  return found
end

-- Whether the first job of one of this rule's keys may have to wait. Mostly it need not, and the key is not looked at.
function M.may_lack_room(rule)
  has_holds = has_holds or call('EXISTS', PREFIX .. 'holds', OVERRIDES)
  return not rule.ordered or rule.rate or has_holds > 0
end

function M.claims(key)
  if sub(key, 1, 1) == ORDERED then
    return require('ordering').claims(key)
  end
  return writes.counts(writes.hash('claim_counts'), { join('key', key) })[1]
end

local function held_until(key)
  local moment = tonumber(call('ZSCORE', PREFIX .. 'holds', key))
  return moment and moment > now and moment or nil
end

-- What was spent of a rate still counts after a deploy has made its limit ordered.
local function window_of(key, rule)
  return require('windows').open('rate', sub(key, 1, 1) == ORDERED and sub(key, 2) or key, rule.window)
end

local function rate_opens_at(key, rule)
  local window = rule.rate and window_of(key, rule)
  return window and window.count >= rule.rate and require('windows').falls_to(window, rule.rate - 1) or nil
end

local function free_slots(key, rule)
  return rule.concurrency and rule.concurrency - M.claims(key) or math.huge
end

function M.room(key, rule)
  rule = in_force(key, rule)
  local room = min(free_slots(key, rule), rule.rate and rule.rate - window_of(key, rule).count or math.huge)
  return room > 0 and not held_until(key) and room or 0
end

-- Returns when the key has room, or false if that takes the end of a claim.
function M.opens_at(key, rule)
  rule = in_force(key, rule)
  return free_slots(key, rule) > 0 and max(held_until(key) or now, rate_opens_at(key, rule) or now)
end

-- A claim saves its jobs only at its end. Until then it counts them with `spend`, which this takes into account.
function M.room_left(key, rule)
  rooms[rule] = rooms[rule] or {}
  rooms[rule][key] = rooms[rule][key] or M.room(key, rule)
  return rooms[rule][key] - (spent[key] or 0)
end

function M.spend(key)
  spent[key] = (spent[key] or 0) + 1
end

function M.count_starts(key, rule, count)
  rule = in_force(key, rule)
  if rule.rate then
    require('windows').append(window_of(key, rule), count)
  end
end

-- Takes pairs of a task and its encoded rule, or a task alone if it has none.
function M.set(changes)
  local changed = {}
  for _, change in ipairs(changes) do
    local task, rule = change[1], change[2]
    if (call('HGET', RULES.key, task) or nil) ~= rule then
      writes.put(RULES, task, rule)
      call(rule and decode(rule).ordered and 'SADD' or 'SREM', M.ORDERED_TASKS, task)
      changed[task] = true
    end
  end
  if next(changed) then
    require('waitlists').rescan(changed)
  end
  topics.jobs = true
end

function M.all()
  return call('HGETALL', RULES.key)
end

function M.use(rules_by_key)
  local uses = {}
  for key, rule in pairs(rules_by_key) do
    local use = { running = M.claims(key), held_until = held_until(key) }
    use.rate_opens_at = rate_opens_at(key, in_force(key, rule))
    if rule.ordered then
      local id = require('ordering').first(key)
      local job = id and require('records').parse(id, call('HGET', PREFIX .. 'jobs', id))
      use.first_id, use.first_state = id, job and require('records').has_known_state(job) and job.state or nil
    end
    uses[#uses + 1] = { key, encode(use) }
  end
  return uses
end

return M
