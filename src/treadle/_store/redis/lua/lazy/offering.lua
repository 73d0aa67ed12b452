-- Offering the first parked jobs of a limit key. A key's tenants take turns as they do in a queue, but a turn is spent
-- only when a job is claimed: until then, looking at the key again finds the same jobs.
--include ring
--include lines

local function lane_if_keyed(job)
  return job.limit_key and not job.unknown and lanes().lane_of(job)
end

-- Returns how many were not offered yet.
local function offer_from(lane, count, lost)
  local line, ranks, scores = lanes().ready_line(lane), {}, {}
  local page = call('ZRANGE', lane.key, '0', count - 1, 'WITHSCORES')
  for i = 1, #page / 2 do
    ranks[i], scores[page[2 * i - 1]] = page[2 * i - 1], page[2 * i]
  end
  local parked, ids = {}, {}
  for i, score in ipairs(#ranks > 0 and call('ZMSCORE', line.key, unpack(ranks)) or {}) do
    if not score then
      parked[#parked + 1], ids[#ids + 1] = ranks[i], string.sub(ranks[i], RANK_PREFIX + 1)
    end
  end
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    if job_at(lane, parked[i], ids[i], record, lost, lane_if_keyed) then
      add(line, scores[parked[i]], parked[i])
      topics.jobs = true
    else
      lanes().stir(lane.parent.parent.name)
    end
  end
  return #parked
end

local function first_of(line)
  local first = call('ZRANGE', line.key, '0', '0', 'WITHSCORES')
  if first[1] then
    return tonumber(first[2]), struct.unpack('>dd', first[1])
  end
end

-- Whether its tenant is full, or has another job to run first.
local function is_held_up(lane)
  local score, due_at, position = first_of(lanes().ready_line(lane))
  local own_score, own_due_at, own_position = first_of(lane)
  if tenants().is_resting(lane.name) then
    return true
  elseif not score then
    return false
  elseif score ~= own_score then
    return score < own_score
  end
  return due_at < own_due_at or due_at == own_due_at and position < own_position
end

-- Deals `count` jobs to the first lanes, turn by turn. A lane that is held up gets one besides, and is set aside until
-- that job has been met: so it neither uses up the key's room nor is forgotten.
local function deal(queue, count, demand)
  local shared, dealt, open = call('ZCARD', queue.key) > 1, {}, {}
  local function give(lane, turn)
    local jobs = math.min(turn, lane.size - lane.dealt, count)
    lane.dealt, count = lane.dealt + jobs, count - jobs
    open[#open + 1] = lane.dealt < lane.size and lane or nil
  end
  for lane, place in lines_on(queue) do
    dealt[#dealt + 1], lane.dealt, lane.size = lane, 0, call('ZCARD', lane.key)
    if lane.size == 0 then
      hollow[#hollow + 1], dealt[#dealt] = lane, nil
    elseif shared and is_held_up(lane) then
      lane.dealt = 1
      add(queue, 'inf', lane.name)
    else
      lane.turn = shared and share_of(lane.name, demand.max_concurrent).weight or count
      give(lane, left_of(lane.turn, place))
    end
    if count == 0 then
      break
    elseif #dealt == BATCH then
      lanes().stir(queue.parent.name)
      break
    end
  end
  for _, lane in ipairs(open) do -- `give` appends those that have more.
    if count > 0 then
      give(lane, lane.turn)
    end
  end
  return dealt
end

-- In each queue, since any of them may be the one with a free worker. A paused one is then ready for its resumption.
local function offer(key, count, demand, lost)
  local shelf, offered = child(lanes().LANES, key), 0
  for _, queue in ipairs(members(shelf)) do
    for _, lane in ipairs(deal(child(shelf, queue), math.min(count, BATCH), demand)) do
      offered = offered + offer_from(lane, lane.dealt, lost)
    end
  end
  return offered
end

local function spend_turn(lane, weight)
  local place = weight > 1 and tonumber(call('ZSCORE', lane.parent.key, lane.name)) or 0
  local left = left_of(weight, place) - 1
  call('ZADD', lane.parent.key, 'XX', left > 0 and -left or ticket(), lane.name)
end

return { offer = offer, spend_turn = spend_turn }
