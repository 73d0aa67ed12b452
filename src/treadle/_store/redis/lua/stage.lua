#!lua
-- Ties that are too many for one script go ahead of their jobs. They already keep the upstream jobs from pruning.
--include tying

for _, ties in ipairs(request) do
  local key = ties.idempotency_key and call('HGET', KEYS_TAKEN.key, key_field(ties, 'idempotency_key'))
  if call('HEXISTS', JOBS.key, ties.id) == 0 and not (key and call('HEXISTS', JOBS.key, key) == 1) then
    local refused = tie(ties, ticket(), ties.fresh)
    if refused then
      return { refused, {}, {} }
    end
    add(dependencies().STAGED, now, ties.id)
  end
end
return finish()
