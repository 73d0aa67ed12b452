-- How much of a limit key is in use.
--
--   rate       zsets   one for each key: the times of its claims
--include jobs
--lazy counting

local function use_of(key, rule)
  return {
    rule = rule,
    running = counting().count_under(lanes().HOLDERS, key),
    held_until = lanes().held_until(key),
    log = rule.rate and counting().log_of('rate', key, rule.window),
  }
end

local function room(use)
  local rule = use.rule
  local slots = rule.concurrency and rule.concurrency - use.running or math.huge
  return use.held_until and 0 or math.min(slots, use.log and rule.rate - use.log.count or slots)
end

local function rate_opens_at(use)
  return use.log and use.log.count >= use.rule.rate and counting().falls_to(use.log, use.rule.rate - 1) or nil
end

-- When a full key will have room. Never, if that takes the end of a claim.
local function opens_at(use)
  if use.running < (use.rule.concurrency or math.huge) then
    return math.max(use.held_until or now, rate_opens_at(use) or now)
  end
end

local function spend(use)
  use.running = use.running + 1
  if use.log then
    counting().append(use.log)
  end
end

return { of = use_of, room = room, rate_opens_at = rate_opens_at, opens_at = opens_at, spend = spend }
