-- Adding the edges from a new job to its upstream jobs.
--include waiting_jobs

-- `edges` has the job's id, tenant and `allow_failed`, and in `after` its upstream jobs from `offset` on. `earlier` has
-- the tenant of each job that comes before it in its batch. Returns the id of an upstream job that is missing or
-- another tenant's. Otherwise it returns nil and whether the job needs a check: it may be free to run, or already lost.
local function add_edges(edges, position, earlier)
  local graph, verdicts = dependencies(), {}
  for i, record in ipairs(values_of(JOBS.key, edges.after)) do
    local id = edges.after[i]
    local state, upstream = graph.state_of(id, record)
    if (upstream and upstream.tenant or earlier[id]) ~= edges.tenant then
      return id
    end
    add(child(graph.UPSTREAM, edges.id), (edges.offset or 0) + i, id)
    add(child(graph.DEPENDENTS, id), position, edges.id)
    verdicts[graph.check_edge(edges, id, upstream and state or 'pending')] = true
  end
  return nil, verdicts.lost or not verdicts.unmet
end
