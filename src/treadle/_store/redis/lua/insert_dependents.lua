#!lua
-- `insert` for a batch in which some jobs have upstream jobs. Those have `after`, unless their ties were staged.
--include inserting
--include tying

local graph, known, fresh, substitutes = dependencies(), survey(request), {}, {}

for i, draft in ipairs(request) do
  local id, after, refused = stand_in(draft, known), draft.after, nil
  local staged = draft.blocked and not after
  local to_review = staged
  if not id then
    draft.after, draft.needed = nil
    admit(draft)
    if after then
      local ties = { id = draft.id, tenant = draft.tenant, allow_failed = draft.allow_failed, after = after, offset = 0 }
      refused, to_review = tie(ties, draft.position, fresh)
    elseif staged and call('ZCARD', child(graph.UPSTREAM, draft.id).key) ~= draft.blocked then
      return redis.error_reply('UNSTAGED ' .. draft.id)
    end
    fresh[draft.id] = draft.tenant
  elseif id ~= draft.id then
    substitutes[#substitutes + 1], refused = { i, id }, draft.needed and draft.id
  end
  if refused then
    return { refused, {}, {} } -- Nothing has been flushed.
  elseif to_review then
    remove(graph.STAGED, draft.id)
    graph.assign(graph.REVIEW, draft.id)
  end
end
follow_up()
return finish(substitutes)
