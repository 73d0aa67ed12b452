#!lua flags=no-writes
--lazy usage

local uses = {}
for key, rule in pairs(request) do
  local use = usage().of(key, rule)
  local record = { running = use.running, rate_opens_at = usage().rate_opens_at(use), held_until = use.held_until }
  uses[#uses + 1] = { key, encode(record) }
end
return uses
