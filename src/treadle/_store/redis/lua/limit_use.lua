#!lua flags=no-writes
--lazy limits

local uses = {}
for key, rule in pairs(request) do
  local use = limits().of(key, rule)
  local record = { running = use.running, rate_opens_at = limits().rate_opens_at(use), held_until = use.held_until }
  uses[#uses + 1] = { key, encode(record) }
end
return uses
