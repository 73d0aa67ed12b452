#!lua
-- `insert` for a batch in which some jobs have upstream jobs. Those have `after`, unless their edges were staged.
--include inserting
--include edges

local graph, known, earlier, substitutes = dependencies(), find_existing(request), {}, {}

for i, draft in ipairs(request) do
  local id, after, refused = stand_in(draft, known), draft.after, nil
  local staged = draft.blocked and not after
  local needs_check = staged
  if not id then
    draft.after, draft.needed = nil
    store_new(draft)
    if after then
      local edges = { id = draft.id, tenant = draft.tenant, allow_failed = draft.allow_failed, after = after }
      refused, needs_check = add_edges(edges, draft.position, earlier)
    elseif staged and call('ZCARD', child(graph.UPSTREAM, draft.id).key) ~= draft.blocked then
      return redis.error_reply('UNSTAGED ' .. draft.id)
    end
    earlier[draft.id] = draft.tenant
  elseif id ~= draft.id then
    substitutes[#substitutes + 1], refused = { i, id }, draft.needed and draft.id
  end
  if refused then
    return { refused, {}, {} } -- Nothing has been flushed, so nothing is stored.
  elseif needs_check then
    graph.unstage(draft.id)
  end
end
advance_waiting_jobs()
return finish(substitutes)
