-- The outer ring: one job from each of a worker's queues in turn.
--include ring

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

-- Yields what `tenants_in_turn` does, until all queues are spent. Each is opened when its first turn comes.
local function queues_in_turn(demand, paused, walk)
  local next_name = demand.queues and queues_among(demand.queues) or queues_after(demand.last_queue)
  local waiting, first, last = {}, 1, 0
  return function()
    if first == last and not next_name then
      return waiting[first]()
    end
    while true do
      local name, source = next_name and next_name(), nil
      if name then
        source = not paused[name] and tenants_in_turn(child(READY, name), walk)
      elseif first <= last then
        next_name, source, first = nil, waiting[first], first + 1
      else
        return nil
      end
      if source then
        local line, member, id, record = source()
        if line then
          last = last + 1
          waiting[last] = source
          return line, member, id, record
        end
      end
    end
  end
end
