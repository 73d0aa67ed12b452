-- Inserting jobs that have upstream jobs (I6), and reading their edges. A refusal comes before any flush.

local writes, records, positions, jobs = require('writes'), require('records'), require('positions'), require('jobs')
local inserting, transitions, graph = require('inserting'), require('transitions'), require('dependencies')
local child = writes.child

local M = {}

local function refuse(code, id)
  error(redis.error_reply(code .. ' ' .. id))
end

-- `edges` has the job's `ids`, `tenant` and `allow_failed`, and in `after` its upstream jobs from `offset` on.
-- `earlier` has the tenant of each job that comes before it in its batch. Returns whether the job needs a check: it may
-- be free to run, or already lost.
local function add_edges(edges, position, earlier)
  local verdicts = {}
  for i, record in ipairs(look_up('HMGET', jobs.RECORDS.key, edges.after)) do
    local id = edges.after[i]
    local state, upstream = graph.state_of(id, record)
    if (upstream and upstream.tenant or earlier[id]) ~= edges.tenant then
      refuse('NOUPSTREAM', id)
    end
    writes.add(child(graph.UPSTREAM, edges.ids[1]), (edges.offset or 0) + i, id)
    writes.add(child(graph.DEPENDENTS, id), position, edges.ids[1])
    verdicts[graph.check_edge(edges, id, upstream and state or 'pending')] = true
  end
  return verdicts.lost or not verdicts.unmet
end

local function insert_draft(draft, earlier)
  local after = draft.after
  draft.after = nil
  inserting.store(draft)
  for i, id in ipairs(draft.ids) do
    local edges = { ids = { id }, tenant = draft.tenant, allow_failed = draft.allow_failed, after = after }
    if after and add_edges(edges, records.position(draft.headers[i]), earlier) then
      graph.unstage(id)
    elseif draft.blocked and not after and call('ZCARD', child(graph.UPSTREAM, id).key) ~= draft.blocked then
      refuse('UNSTAGED', id)
    end
    earlier[id] = draft.tenant
  end
end

-- A draft with upstream jobs has `after`, unless its edges were staged. Later jobs depend on those that are `needed`.
function M.insert(request)
  local known, needed, earlier, dropped = inserting.find_existing(request.drafts), set_of(request.needed), {}, {}
  for _, draft in ipairs(request.drafts) do
    for _, id in ipairs(draft.blocked and not draft.after and draft.ids or {}) do
      graph.unstage(id)
    end
    inserting.drop_duplicates(draft, known, dropped)
    insert_draft(draft, earlier)
  end
  for _, job in ipairs(dropped) do
    local _, other, id = unpack(job)
    if other ~= id and needed[id] then
      refuse('NOUPSTREAM', id)
    end
  end
  inserting.merge_dropped()
  transitions.advance_waiting_jobs()
  return dropped
end

-- Stores edges ahead of their jobs, when they are too many for one call. They keep the upstream jobs from pruning.
function M.stage(slices)
  for _, edges in ipairs(slices) do
    local known = inserting.find_existing({ edges })
    if not known[edges.ids[1]] and not known[jobs.key_field(edges, 'idempotency_key')] then
      add_edges(edges, positions.reserve(1), edges.earlier)
      writes.add(graph.STAGED, now, edges.ids[1])
    end
  end
end

-- Drops the staged edges of jobs that were not stored after all.
function M.unstage(ids)
  for _, id in ipairs(ids) do
    graph.unstage(id)
  end
  transitions.advance_waiting_jobs()
end

function M.upstream(request)
  local id, first = unpack(request)
  local exists = call('HEXISTS', jobs.RECORDS.key, id) == 1
  return exists and call('ZRANGE', child(graph.UPSTREAM, id).key, first, first + BATCH - 1) or {}
end

function M.blockers(ids)
  local found = {}
  for i, record in ipairs(look_up('HMGET', jobs.RECORDS.key, ids)) do
    local unmet = graph.unmet_of(ids[i])
    local id = graph.state_of(ids[i], record) == 'blocked' and writes.members(unmet, 1)[1]
    local state = id and graph.state_of(id, call('HGET', jobs.RECORDS.key, id))
    if records.has_known_state({ state = state }) then
      found[#found + 1] = { ids[i], id, state, call('ZCARD', unmet.key) }
    end
  end
  return found
end

return M
