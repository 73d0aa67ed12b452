#!lua flags=no-writes
--lazy dependencies

local graph, found = dependencies(), {}
for i, record in ipairs(values_of(JOBS.key, request)) do
  local unmet = graph.unmet_of(request[i])
  local id = graph.state_of(request[i], record) == 'blocked' and members(unmet, 1)[1]
  local state = id and graph.state_of(id, call('HGET', JOBS.key, id))
  if state and state ~= 'deleted' then
    found[#found + 1] = { request[i], id, state, call('ZCARD', unmet.key) }
  end
end
return found
