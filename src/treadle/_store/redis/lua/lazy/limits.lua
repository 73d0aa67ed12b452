-- How much room a limit key has (L1).
--include jobs
--lazy counting

function M.of(key, rule)
  return {
    rule = rule,
    running = counting().count_under(waitlists().KEY_CLAIMS, key),
    held_until = waitlists().held_until(key),
    window = rule.rate and counting().window_of('rate', key, rule.window),
  }
end

function M.room(use)
  local rule = use.rule
  local slots = rule.concurrency and rule.concurrency - use.running or math.huge
  return use.held_until and 0 or math.min(slots, use.window and rule.rate - use.window.count or slots)
end

function M.rate_opens_at(use)
  return use.window and use.window.count >= use.rule.rate and counting().falls_to(use.window, use.rule.rate - 1) or nil
end

-- Returns when a full key will have room, or nil if that takes the end of a claim.
function M.opens_at(use)
  if use.running < (use.rule.concurrency or math.huge) then
    return math.max(use.held_until or now, M.rate_opens_at(use) or now)
  end
end

function M.spend(use)
  use.running = use.running + 1
  if use.window then
    counting().append(use.window)
  end
end
