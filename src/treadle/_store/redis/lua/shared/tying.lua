-- Tying a new job to its upstream jobs.
--include aftermath

-- `ties` has the job's id, tenant and `allow_failed`, and the ids in `after` that follow its first `offset`. `fresh` has
-- the tenants of the jobs that come before it in its batch. Returns an upstream job that it cannot have, or else
-- whether the job needs a review: it may have nothing to wait for, or no hope.
local function tie(ties, position, fresh)
  local graph, verdicts = dependencies(), {}
  for i, record in ipairs(values_of(JOBS.key, ties.after)) do
    local id = ties.after[i]
    local state, upstream = graph.state_of(id, record)
    if (upstream and upstream.tenant or fresh[id]) ~= ties.tenant then
      return id
    end
    add(child(graph.UPSTREAM, ties.id), ties.offset + i, id)
    add(child(graph.DEPENDENTS, id), position, ties.id)
    verdicts[graph.weigh(ties, id, upstream and state or 'pending')] = true
  end
  return nil, verdicts.lost or not verdicts.unmet
end
