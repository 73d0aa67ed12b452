-- Jobs that wait for others. Whatever happens to one leaves a chore, which goes over its ties a batch at a time and
-- looks only at states as they are then. So chores may be repeated, and done in any order.
--
--   upstream   shelf   job > its upstream jobs, in order
--   dependents shelf   job > its dependents, by position. Those that no longer keep it from pruning, by minus that
--   unmet      zsets   one for each blocked job: the upstream jobs that it waits for, the dead ones first
--   chores     zset    '>' and a job whose dependents are to hear of it, or '<' and one that is to be reviewed
--   bookmarks  hash    how far each chore has come
--   staged     zset    jobs whose ties are being sent ahead of them, by when
--
-- A job's `blocked` is the number of its upstream jobs, until it is first unblocked.
--include ending
--include parsing

local UPSTREAM, DEPENDENTS, STAGED = root('upstream'), root('dependents'), root('staged')
local CHORES, BOOKMARKS = root('chores'), hash('bookmarks')
local TELL, REVIEW = '>', '<'
local DONE = { completed = true, cancelled = true }

local unmet_sets = {}

local function unmet_of(id)
  unmet_sets[id] = unmet_sets[id] or root('unmet' .. SEPARATOR .. id)
  return unmet_sets[id]
end

local function assign(kind, id)
  add(CHORES, ticket(), kind .. id)
  remove(BOOKMARKS, kind .. id)
end

-- An unreadable job will be dead as soon as anything meets it.
local function state_of(id, record)
  local job = parse(id, record)
  return job and job.state or record and 'dead' or 'deleted', job
end

-- 'met', 'lost' or 'unmet', which it also records.
local function weigh(job, upstream, state)
  local gone = state == 'cancelled' or state == 'deleted'
  if state == 'completed' or job.allow_failed and (gone or state == 'dead') then
    remove(unmet_of(job.id), upstream)
    return 'met'
  elseif gone then
    return 'lost'
  end
  add(unmet_of(job.id), state == 'dead' and '0' or '1', upstream)
  return 'unmet'
end

local function give_up(job, upstream)
  terminate(job, 'cancelled', 'upstream job ' .. upstream .. ' was cancelled or deleted')
end

local function unblock(job)
  withdraw(job)
  job.blocked, job.run_at = nil, math.max(job.run_at, now)
  save(job, job.run_at > now and 'scheduled' or 'pending')
  topics.jobs = true
end

local function waits_for_none(job)
  return call('EXISTS', unmet_of(job.id).key) == 0
end

-- Each chore returns how many ties it went over, and its bookmark if there may be more.

local function tell(id, bookmark, most)
  local start = '(' .. (bookmark or '0')
  local page = call('ZRANGE', child(DEPENDENTS, id).key, start, '+inf', 'BYSCORE', 'LIMIT', '0', most, 'WITHSCORES')
  local state, ids, nearer = state_of(id, call('HGET', JOBS.key, id)), {}, {}
  for i = 1, #page / 2 do
    ids[i] = page[2 * i - 1]
  end
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    local job = parse(ids[i], record)
    local verdict = job and job.state == 'blocked' and weigh(job, id, state)
    if verdict == 'lost' then
      give_up(job, id)
    elseif verdict == 'met' then
      nearer[#nearer + 1] = job
    end
  end
  flush()
  for _, job in ipairs(nearer) do
    if job.blocked == 1 then
      unblock(job)
    elseif waits_for_none(job) then -- One of the others may have been retried, and its chore not done yet.
      assign(REVIEW, job.id)
    end
  end
  return #ids, #ids == most and page[#page] or nil
end

-- A sweep forgets a job that it may not prune. This has it look again.
local function let_go(upstream)
  if upstream and DONE[upstream.state] then
    add(FINISHED, upstream.finished_at, upstream.id)
  end
end

local function untie(id, most)
  local ids = members(child(UPSTREAM, id), most)
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    remove(child(UPSTREAM, id), ids[i])
    remove(child(DEPENDENTS, ids[i]), id)
    let_go(parse(ids[i], record))
  end
  call('UNLINK', unmet_of(id).key)
  unregister_if_empty(child(UPSTREAM, id))
  return #ids, #ids == most and 0 or nil
end

local function review(id, bookmark, most)
  local state, job = state_of(id, call('HGET', JOBS.key, id))
  if state == 'deleted' then
    return untie(id, most)
  end
  local first = tonumber(bookmark) or 0
  local ids = job and call('ZRANGE', child(UPSTREAM, id).key, first, first + most - 1) or {}
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    local upstream_state, upstream = state_of(ids[i], record)
    add(child(DEPENDENTS, ids[i]), DONE[state] and -job.position or job.position, id)
    if DONE[state] then
      let_go(upstream)
    elseif state == 'blocked' and weigh(job, ids[i], upstream_state) == 'lost' then
      give_up(job, ids[i])
      return #ids
    end
  end
  flush()
  if #ids == most and call('ZCARD', child(UPSTREAM, id).key) > first + most then
    return most, first + most
  elseif DONE[state] then
    call('UNLINK', unmet_of(id).key)
  elseif state == 'blocked' and waits_for_none(job) then
    unblock(job)
  end
  return #ids
end

local function assign_turned()
  for first = 1, #turned, CHUNK do
    local last = math.min(first + CHUNK - 1, #turned)
    local needed = call('ZMSCORE', DEPENDENTS.key, unpack(turned, first, last))
    for i, dependent in ipairs(call('ZMSCORE', UPSTREAM.key, unpack(turned, first, last))) do
      if needed[i] then
        assign(TELL, turned[first + i - 1])
      end
      if dependent then
        assign(REVIEW, turned[first + i - 1])
      end
    end
  end
  turned = {}
  flush()
end

local budget = BATCH -- For the whole script.

-- A chore that is not finished goes to the back, so that a large one delays no other. Returns whether any is left.
local function move_on()
  assign_turned()
  local chore = members(CHORES, 1)[1]
  while chore and budget > 0 do
    local work = string.sub(chore, 1, 1) == TELL and tell or review
    local ties, bookmark = work(string.sub(chore, 2), call('HGET', BOOKMARKS.key, chore), budget)
    put(BOOKMARKS, chore, bookmark)
    if bookmark then
      add(CHORES, ticket(), chore)
    else
      remove(CHORES, chore)
    end
    flush()
    assign_turned()
    budget, chore = budget - math.max(ties, 1), members(CHORES, 1)[1]
  end
  topics.jobs = topics.jobs or chore and true
  return chore ~= nil
end

local function is_needed(id)
  return call('ZCOUNT', child(DEPENDENTS, id).key, '(0', '+inf') > 0
end

return {
  UPSTREAM = UPSTREAM,
  DEPENDENTS = DEPENDENTS,
  STAGED = STAGED,
  REVIEW = REVIEW,
  unmet_of = unmet_of,
  assign = assign,
  state_of = state_of,
  weigh = weigh,
  move_on = move_on,
  is_needed = is_needed,
}
