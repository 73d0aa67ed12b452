#!lua
-- Stores edges ahead of their jobs, when they are too many for one script. They keep the upstream jobs from pruning.
--include edges

for _, edges in ipairs(request) do
  local key = edges.idempotency_key and call('HGET', KEYS_TAKEN.key, key_field(edges, 'idempotency_key'))
  if call('HEXISTS', JOBS.key, edges.id) == 0 and not (key and call('HEXISTS', JOBS.key, key) == 1) then
    local refused = add_edges(edges, ticket(), edges.earlier)
    if refused then
      return { refused, {}, {} }
    end
    add(dependencies().STAGED, now, edges.id)
  end
end
return finish()
