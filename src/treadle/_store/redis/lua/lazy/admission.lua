-- Admitting the first waitlisted jobs of a limit key to their ready lists. A key's tenants take turns as in a queue,
-- but a turn is spent only when a job is claimed. Until then, another recheck of the key finds the same jobs.
--include fairness
--include repair

local function waitlist_if_keyed(job)
  return job.limit_key and not job.unknown and waitlists().waitlist_of(job)
end

-- Admits the first `count` jobs of a waitlist. Returns how many of them had not been admitted before.
local function admit_from(waitlist, count, lost)
  local ready, ranks, scores = waitlists().ready_list_of(waitlist), {}, {}
  local page = call('ZRANGE', waitlist.key, '0', count - 1, 'WITHSCORES')
  for i = 1, #page / 2 do
    ranks[i], scores[page[2 * i - 1]] = page[2 * i - 1], page[2 * i]
  end
  local waiting, ids = {}, {}
  for i, score in ipairs(#ranks > 0 and call('ZMSCORE', ready.key, unpack(ranks)) or {}) do
    if not score then
      waiting[#waiting + 1], ids[#ids + 1] = ranks[i], string.sub(ranks[i], RANK_PREFIX + 1)
    end
  end
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    if job_at(waitlist, waiting[i], ids[i], record, lost, waitlist_if_keyed) then
      add(ready, scores[waiting[i]], waiting[i])
      topics.jobs = true
    else
      waitlists().recheck(waitlist.parent.parent.name)
    end
  end
  return #waiting
end

local function first_of(list)
  local first = call('ZRANGE', list.key, '0', '0', 'WITHSCORES')
  if first[1] then
    return tonumber(first[2]), struct.unpack('>dd', first[1])
  end
end

-- Returns whether the waitlist's tenant is suspended, or has a ready job that comes before the waitlist's first.
local function is_delayed(waitlist)
  local score, due_at, position = first_of(waitlists().ready_list_of(waitlist))
  local own_score, own_due_at, own_position = first_of(waitlist)
  if tenants().is_suspended(waitlist.name) then
    return true
  elseif not score then
    return false
  elseif score ~= own_score then
    return score < own_score
  end
  return due_at < own_due_at or due_at == own_due_at and position < own_position
end

-- Shares room for `count` jobs among a queue's first waitlists, turn by turn, and returns them with their `allotted`.
-- A delayed waitlist is allotted one job on top of `count`, and is then skipped until a claim has met that job. So it
-- neither uses up the key's room nor is forgotten.
local function allot(queue, count)
  local shared, chosen, unfinished = call('ZCARD', queue.key) > 1, {}, {}
  local function give(waitlist, turn)
    local jobs = math.min(turn, waitlist.size - waitlist.allotted, count)
    waitlist.allotted, count = waitlist.allotted + jobs, count - jobs
    unfinished[#unfinished + 1] = waitlist.allotted < waitlist.size and waitlist or nil
  end
  for waitlist, place in lists_in(queue) do
    chosen[#chosen + 1], waitlist.allotted, waitlist.size = waitlist, 0, call('ZCARD', waitlist.key)
    if waitlist.size == 0 then
      missing_indexes[#missing_indexes + 1], chosen[#chosen] = waitlist, nil
    elseif shared and is_delayed(waitlist) then
      waitlist.allotted = 1
      add(queue, 'inf', waitlist.name)
    else
      waitlist.turn = shared and share_of(waitlist.name).weight or count
      give(waitlist, left_of(waitlist.turn, place))
    end
    if count == 0 then
      break
    elseif #chosen == BATCH then
      waitlists().recheck(queue.parent.name)
      break
    end
  end
  for _, waitlist in ipairs(unfinished) do -- `give` appends a waitlist again for as long as it has more jobs.
    if count > 0 then
      give(waitlist, waitlist.turn)
    end
  end
  return chosen
end

-- Admits `count` jobs of a key in each queue, since any of the queues may be the one with a free worker. That includes
-- paused queues, which then need no recheck when they are resumed. Returns how many jobs were newly admitted.
function M.admit(key, count, lost)
  local queues, admitted = waitlists().queues_of(key), 0
  for _, queue in ipairs(members(queues)) do
    for _, waitlist in ipairs(allot(child(queues, queue), math.min(count, BATCH))) do
      admitted = admitted + admit_from(waitlist, waitlist.allotted, lost)
    end
  end
  return admitted
end

function M.spend_turn(waitlist, weight)
  local place = weight > 1 and tonumber(call('ZSCORE', waitlist.parent.key, waitlist.name)) or 0
  local left = left_of(weight, place) - 1
  call('ZADD', waitlist.parent.key, 'XX', left > 0 and -left or ticket(), waitlist.name)
end
