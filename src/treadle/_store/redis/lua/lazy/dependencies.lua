-- Jobs that wait for others (rules D1 to D7). A change to a job that has edges adds a dependency event. The work on an
-- event goes over the job's edges a batch at a time, and looks only at the states that jobs have by then. So events may
-- be repeated, and processed in any order. A job's `blocked` is its number of upstream jobs, until it is unblocked.
--include transitions
--include codec

local UPSTREAM, DEPENDENTS = root('upstream'), root('dependents')
M.UPSTREAM, M.DEPENDENTS, M.STAGED = UPSTREAM, DEPENDENTS, root('staged')
local EVENTS, BOOKMARKS = root('chores'), hash('bookmarks')
local UPSTREAM_CHANGED, DEPENDENT_CHANGED = '>', '<' -- An event is one of these, followed by a job's id.
local DONE = { completed = true, cancelled = true }

local unmet_sets = {}

function M.unmet_of(id)
  unmet_sets[id] = unmet_sets[id] or root('unmet' .. SEPARATOR .. id)
  return unmet_sets[id]
end

local function add_event(kind, id)
  add(EVENTS, ticket(), kind .. id)
  remove(BOOKMARKS, kind .. id)
end

-- Adds the event that checks a new job against its upstream jobs, or removes its edges if the job was not stored.
function M.unstage(id)
  remove(M.STAGED, id)
  add_event(DEPENDENT_CHANGED, id)
end

-- Returns a job's state, and the job. An unreadable one counts as dead, which it will be as soon as it is repaired.
function M.state_of(id, record)
  local job = parse(id, record)
  return job and job.state or record and 'dead' or 'deleted', job
end

-- Returns whether an upstream job in this state leaves the edge 'met', 'lost' or 'unmet', and updates the unmet set.
function M.check_edge(job, upstream, state)
  local gone = state == 'cancelled' or state == 'deleted'
  if state == 'completed' or job.allow_failed and (gone or state == 'dead') then
    remove(M.unmet_of(job.id), upstream)
    return 'met'
  elseif gone then
    return 'lost'
  end
  add(M.unmet_of(job.id), state == 'dead' and '0' or '1', upstream)
  return 'unmet'
end

local function cancel_dependent(job, upstream)
  terminate(job, 'cancelled', 'upstream job ' .. upstream .. ' was cancelled or deleted')
end

local function unblock(job)
  unindex(job)
  job.blocked, job.run_at = nil, math.max(job.run_at, now)
  save(job, job.run_at > now and 'scheduled' or 'pending')
  topics.jobs = true
end

local function waits_for_none(job)
  return call('EXISTS', M.unmet_of(job.id).key) == 0
end

-- Handles UPSTREAM_CHANGED. Returns how many edges it went over, and a bookmark if there may be more.
local function update_dependents(id, bookmark, most)
  local start = '(' .. (bookmark or '0')
  local page = call('ZRANGE', child(DEPENDENTS, id).key, start, '+inf', 'BYSCORE', 'LIMIT', '0', most, 'WITHSCORES')
  local state, ids, met = M.state_of(id, call('HGET', JOBS.key, id)), {}, {}
  for i = 1, #page / 2 do
    ids[i] = page[2 * i - 1]
  end
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    local job = parse(ids[i], record)
    local verdict = job and job.state == 'blocked' and M.check_edge(job, id, state)
    if verdict == 'lost' then
      cancel_dependent(job, id)
    elseif verdict == 'met' then
      met[#met + 1] = job
    end
  end
  flush()
  for _, job in ipairs(met) do
    if job.blocked == 1 then
      unblock(job)
    elseif waits_for_none(job) then -- Check them all: one may have been retried, with its event still to come.
      add_event(DEPENDENT_CHANGED, job.id)
    end
  end
  return #ids, #ids == most and page[#page] or nil
end

-- A sweep drops from FINISHED a job that a dependent still needs. This puts it back, for the next sweep to look at.
local function allow_pruning(upstream)
  if upstream and DONE[upstream.state] then
    add(FINISHED, upstream.finished_at, upstream.id)
  end
end

local function remove_edges(id, most)
  local ids = members(child(UPSTREAM, id), most)
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    remove(child(UPSTREAM, id), ids[i])
    remove(child(DEPENDENTS, ids[i]), id)
    allow_pruning(parse(ids[i], record))
  end
  call('UNLINK', M.unmet_of(id).key)
  unregister_if_empty(child(UPSTREAM, id))
  return #ids, #ids == most and 0 or nil
end

-- Handles DEPENDENT_CHANGED, by comparing a job with all its upstream jobs. Returns what `update_dependents` does.
local function check_dependent(id, bookmark, most)
  local state, job = M.state_of(id, call('HGET', JOBS.key, id))
  if state == 'deleted' then
    return remove_edges(id, most)
  end
  local first = tonumber(bookmark) or 0
  local ids = job and call('ZRANGE', child(UPSTREAM, id).key, first, first + most - 1) or {}
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    local upstream_state, upstream = M.state_of(ids[i], record)
    add(child(DEPENDENTS, ids[i]), DONE[state] and -job.position or job.position, id)
    if DONE[state] then
      allow_pruning(upstream)
    elseif state == 'blocked' and M.check_edge(job, ids[i], upstream_state) == 'lost' then
      cancel_dependent(job, ids[i])
      return #ids
    end
  end
  flush()
  if #ids == most and call('ZCARD', child(UPSTREAM, id).key) > first + most then
    return most, first + most
  elseif DONE[state] then
    call('UNLINK', M.unmet_of(id).key)
  elseif state == 'blocked' and waits_for_none(job) then
    unblock(job)
  end
  return #ids
end

local function add_events_for_changed_jobs()
  for first = 1, #changed_jobs, CHUNK do
    local last = math.min(first + CHUNK - 1, #changed_jobs)
    local needed = call('ZMSCORE', DEPENDENTS.key, unpack(changed_jobs, first, last))
    for i, dependent in ipairs(call('ZMSCORE', UPSTREAM.key, unpack(changed_jobs, first, last))) do
      if needed[i] then
        add_event(UPSTREAM_CHANGED, changed_jobs[first + i - 1])
      end
      if dependent then
        add_event(DEPENDENT_CHANGED, changed_jobs[first + i - 1])
      end
    end
  end
  changed_jobs = {}
  flush()
end

local budget = BATCH -- The edges that the whole script may go over.

-- An unfinished event goes to the back, so that a large one delays no other. Returns whether any event is left.
function M.process_events()
  add_events_for_changed_jobs()
  local event = members(EVENTS, 1)[1]
  while event and budget > 0 do
    local work = string.sub(event, 1, 1) == UPSTREAM_CHANGED and update_dependents or check_dependent
    local edges, bookmark = work(string.sub(event, 2), call('HGET', BOOKMARKS.key, event), budget)
    put(BOOKMARKS, event, bookmark)
    if bookmark then
      add(EVENTS, ticket(), event)
    else
      remove(EVENTS, event)
    end
    flush()
    add_events_for_changed_jobs()
    budget, event = budget - math.max(edges, 1), members(EVENTS, 1)[1]
  end
  topics.jobs = topics.jobs or event and true
  return event ~= nil
end

function M.is_needed(id)
  return call('ZCOUNT', child(DEPENDENTS, id).key, '(0', '+inf') > 0
end
