-- The order in which ready jobs are offered. Queues take turns by name, after the one that the worker served last:
-- workers serve different queues, so they cannot share one order. Within a queue, tenants go by the ticket of their
-- last turn with any worker. Nothing may be flushed during a walk, which reads by offset.
--include jobs

-- Reads a shelf in growing pages, since a walk may stop at its first job or take a thousand.
local function pages(shelf, most)
  local offset, size = 0, 1
  return function()
    if not size then
      return nil
    end
    local page = call('ZRANGE', shelf.key, offset, offset + size - 1)
    offset = offset + size
    size = #page == size and math.min(offset * 4, offset < most and most - offset or BATCH)
    return page
  end
end

local function names_on(shelf, most)
  local next_page, page, i = pages(shelf, most), {}, 0
  return function()
    if i >= #page then
      page, i = next_page() or {}, 0
    end
    i = i + 1
    return page[i]
  end
end

-- Yields the line, a rank on it, and that job's id and record.
local function jobs_on(line, most)
  local next_page, sub, ranks, ids, records = pages(line, most), string.sub
  local i, count = 0, 0
  return function()
    if i >= count then
      ranks, ids, i = next_page() or {}, {}, 0
      count = #ranks
      for j = 1, count do
        ids[j] = sub(ranks[j], RANK_PREFIX + 1)
      end
      records = values_of(JOBS.key, ids)
    end
    i = i + 1
    return ranks[i] and line, ranks[i], ids[i], records[i]
  end
end

-- One job from each of a parent's shelves in turn, until all are spent. Each is opened when its first turn comes.
local function in_turns(parent, next_name, open, hollow)
  local waiting, first, last = {}, 1, 0
  return function()
    if first == last and not next_name then
      return waiting[first]()
    end
    while true do
      local name, source = next_name and next_name(), nil
      if name then
        source = open(child(parent, name))
      elseif first <= last then
        next_name, source, first = nil, waiting[first], first + 1
      else
        return nil
      end
      local line, member, id, record = source()
      if line then
        last = last + 1
        waiting[last] = source
        return line, member, id, record
      elseif name then
        hollow[#hollow + 1] = child(parent, name)
      end
    end
  end
end

local QUEUES_AT_ONCE = 32

-- Each queue with ready jobs once: those after `last`, then from the start up to it.
local function queues_after(last)
  local page, i, from, to = {}, 0, '(' .. last, '+'
  return function()
    while from and i >= #page do
      page, i = call('ZRANGE', READY.key, from, to, 'BYLEX', 'LIMIT', '0', QUEUES_AT_ONCE), 0
      if #page == QUEUES_AT_ONCE then
        from = '(' .. page[#page]
      else
        from, to = to == '+' and '-', '[' .. last
      end
    end
    i = i + 1
    return page[i]
  end
end

-- Those of a worker's own queues that have ready jobs. They come in the order of their turns.
local function queues_among(names)
  local ready, i = #names > 0 and call('ZMSCORE', READY.key, unpack(names)) or {}, 0
  return function()
    repeat
      i = i + 1
    until ready[i] ~= false
    return names[i]
  end
end

local function served_queues(demand, paused)
  local next_name = demand.queues and queues_among(demand.queues) or queues_after(demand.last_queue)
  return function()
    local name = next_name()
    while paused[name] do
      name = next_name()
    end
    return name
  end
end

-- Shelves that are named on their parent and have nothing, as after an eviction, are gathered in `hollow`.
local function walk(demand, paused, hollow)
  local most = demand.slots + demand.ahead
  return in_turns(READY, served_queues(demand, paused), function(queue)
    return in_turns(queue, names_on(queue, most), function(line)
      return jobs_on(line, most)
    end, hollow)
  end, hollow)
end

-- Sends to the back the tenants whose turn it has been. `turns` has the number of the last job that each line gave.
local function rotate(turns, count)
  for line, turn in pairs(turns) do
    call('ZADD', line.parent.key, 'XX', tickets + turn, line.name)
  end
  tickets = tickets + count
end
