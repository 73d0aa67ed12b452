-- The order in which ready jobs are offered: queues take turns, and tenants take turns within each. A shelf's score
-- on its parent is the ticket of its last turn. Nothing may be flushed during a walk, which reads by offset.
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

local function served_queues(only, paused, most)
  local next_name
  if only then
    local names, turns = {}, {}
    for i, turn in ipairs(#only > 0 and call('ZMSCORE', READY.key, unpack(only)) or {}) do
      if turn and not turns[only[i]] then
        names[#names + 1], turns[only[i]] = only[i], tonumber(turn)
      end
    end
    table.sort(names, function(a, b)
      return turns[a] > turns[b]
    end)
    next_name = function()
      return table.remove(names)
    end
  else
    next_name = names_on(READY, most)
  end
  return function()
    local name = next_name()
    while paused[name] do
      name = next_name()
    end
    return name
  end
end

-- Shelves that are named on their parent and have nothing, as after an eviction, are gathered in `hollow`.
local function walk(only, paused, most, hollow)
  return in_turns(READY, served_queues(only, paused, most), function(queue)
    return in_turns(queue, names_on(queue, most), function(line)
      return jobs_on(line, most)
    end, hollow)
  end, hollow)
end

-- Sends to the back those whose turn it has been. `turns` has the number of the last job that each line gave.
local function rotate(turns, count)
  local queue_turns, start = {}, tickets
  for line, turn in pairs(turns) do
    call('ZADD', line.parent.key, 'XX', start + turn, line.name)
    queue_turns[line.parent] = math.max(queue_turns[line.parent] or 0, turn)
  end
  for queue, turn in pairs(queue_turns) do
    call('ZADD', READY.key, 'XX', start + turn, queue.name)
  end
  tickets = start + count
end
