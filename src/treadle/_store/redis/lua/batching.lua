-- Taking the other jobs of a batch, once a claim has met one of them on its ready list (B1 to B4).

local writes, records, jobs = require('writes'), require('records'), require('jobs')

local M = {}
local HEADER, MAX_BYTES = records.HEADER, 8 * 2 ^ 20
local SMALL = 16 * 2 ^ 10 -- No job that may be prefetched has a larger payload.
local short = {} -- The groups that were too small for a batch.

local function is_waiting(run)
  return run.state == 'pending' and not run.worker and (run.expires_at or math.huge) > now
end

-- Returns the ids, records, runs and entries of a group's first `most` jobs that the claim has not met.
local function first_members(claim, group, most)
  local entries, ids, met, count = {}, {}, claim.met, 0
  for _, entry in ipairs(writes.members(group, most + met[group])) do
    local id = sub(entry, HEADER + 1)
    if count < most and not met[id] then
      count = count + 1
      entries[count], ids[count] = entry, id
    end
  end
  local found = look_up('HMGET', jobs.RECORDS.key, ids)
  local runs, usable = records.runs(ids, found, 0), {}
  for _, run in ipairs(runs) do
    count = count - (is_waiting(run) and #run.ids or 0)
  end
  if count == 0 then
    return ids, found, runs, entries
  end
  -- The repair of a damaged job leaves its entry behind, and an expired job is of no use to any batch.
  for _, run in ipairs(runs) do
    for _, number in ipairs(is_waiting(run) and run.numbers or {}) do
      usable[number] = true
    end
  end
  for i, entry in ipairs(entries) do
    if not usable[i] then
      claim.passed = claim.passed + call('ZREM', group.key, entry)
    end
  end
  if claim.passed < BATCH then
    return first_members(claim, group, most)
  end
  return {}, {}, {}, {}
end

-- Returns how many of these jobs fit beside the first one, and whether that leaves no room.
local function count_fitting(first_id, ids, runs)
  local room = MAX_BYTES - call('HSTRLEN', PREFIX .. 'payload', first_id)
  local may_be_large = #ids * SMALL >= room
  for _, run in ipairs(runs) do
    may_be_large = may_be_large or run.prefetchable == false
  end
  for i, id in ipairs(may_be_large and ids or {}) do
    room = room - call('HSTRLEN', PREFIX .. 'payload', id)
    if room <= 0 then
      return room == 0 and i or i - 1, true
    end
  end
  return #ids, room <= 0
end

-- Notes that a claim has dealt with a job, which stays in its group until the claim's end.
function M.meet(claim, job, id)
  local group = jobs.group_of(job)
  claim.met[id], claim.met[group] = true, (claim.met[group] or 0) + (claim.met[id] and 0 or 1)
end

-- In a backlog the others come right after the first job on its ready list, and can then be removed by rank.
local function remove_if_next(list, runs, entries, count)
  for _, run in ipairs(runs) do
    if run.waitlisted or run.is_set_aside then
      return false
    end
  end
  local ready, first, last = list.index, list.read + 1, list.read + count
  if call('ZRANK', ready.key, entries[1]) ~= first or call('ZRANK', ready.key, entries[count]) ~= last then
    return false
  end
  writes.remove_range(ready, first, last)
  return true
end

-- Claims the others of a job's batch if that may start (B2), and returns their ids, records and runs.
function M.take(claim, list, job, id)
  local rule, group = claim.batches[job.task], jobs.group_of(job)
  local has_waited = records.due_at(list.entries[list.read + 1]) <= now - rule.wait
  if short[group] and not has_waited then
    return nil
  end
  M.meet(claim, job, id)
  local ids, found, runs, entries = first_members(claim, group, rule.size - 1)
  local count, is_full = count_fitting(id, ids, runs)
  if not (is_full or count == rule.size - 1 or has_waited) then
    short[group] = true
    return nil
  elseif count == 0 then
    return {}
  elseif count < #ids then
    ids = { unpack(ids, 1, count) }
    runs = records.runs(ids, found, 0)
  end
  -- The jobs that were met go with them. Those that stay pending are put back when the claim saves them.
  writes.remove_first(group, call('ZRANK', group.key, entries[count]) + 1)
  local is_off_its_list = remove_if_next(list, runs, entries, count)
  for _, run in ipairs(runs) do
    run.is_off_its_group = true
    jobs.unindex(run, is_off_its_list)
    require('claiming').clear_for_attempt(run)
    run.worker, run.token, run.lent, run.limit_key = claim.worker, claim.token, true, nil
    jobs.save(run, 'pending')
  end
  return ids, found, runs
end

return M
