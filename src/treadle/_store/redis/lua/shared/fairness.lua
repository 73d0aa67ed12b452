-- The order in which a claim meets ready jobs. Queues take turns by name, after the one that the worker served last:
-- workers serve different queues, so they cannot share one order. Within a queue, tenants take turns by their place,
-- which is their score in the queue's index. A positive place is the ticket of the tenant's last turn with any worker.
-- A negative one counts the jobs left in an unfinished turn, and so keeps it in front. +inf means it is at its limit.
-- A walk is one pass in that order. It reads by offset, so nothing may be flushed until it has ended.
--include jobs
--lazy tenants

local claim_request = request.claim_request
local wanted_jobs = claim_request and claim_request.slots + claim_request.prefetch
local QUEUES_AT_ONCE = 32
local missing_indexes = {} -- Their parent names them, but they are empty, as after an eviction.

local function report_missing_indexes()
  for _, index in ipairs(missing_indexes) do
    evicted[#evicted + 1] = index.key
    unregister_if_empty(index)
  end
end

-- Reads an index in growing pages, since a walk may stop at its first job or take a thousand.
local function pages(index, size, most, scored)
  local key, offset = index.key, 0
  return function()
    if not size then
      return {}
    end
    local last = offset + size - 1
    local page = scored and call('ZRANGE', key, offset, last, 'WITHSCORES') or call('ZRANGE', key, offset, last)
    if offset + #page == 0 then
      missing_indexes[#missing_indexes + 1] = index
    end
    offset = last + 1
    size = #page == (scored and 2 * size or size) and math.min(offset * 3, offset < most and most - offset or BATCH)
    return page
  end
end

-- Yields the list and the place of each tenant that is not suspended in the queue.
local function lists_in(queue)
  local next_page, page, i = pages(queue, 2, BATCH, true), {}, 0
  return function()
    if i >= #page then
      page, i = next_page(), 0
    end
    if page[i + 2] and page[i + 2] ~= 'inf' then
      i = i + 2
      return child(queue, page[i - 1]), tonumber(page[i])
    end
  end
end

-- Yields the rank, id and record of each job in a list. The walk will probably take `likely` of them.
local function jobs_in(list, likely)
  local next_page, sub, ranks, ids, records = pages(list, math.min(likely, wanted_jobs), wanted_jobs), string.sub
  local i, count = 0, 0
  return function()
    if i >= count then
      ranks, ids, i = next_page(), {}, 0
      count = #ranks
      for j = 1, count do
        ids[j] = sub(ranks[j], RANK_PREFIX + 1)
      end
      records = values_of(JOBS.key, ids)
    end
    i = i + 1
    return ranks[i], ids[i], records[i]
  end
end

local function left_of(turn, place)
  return place < 0 and math.min(-place, turn) or turn
end

local PLAIN_SHARE, shares = { weight = 1 }, {}

local function share_of(tenant)
  if not shares[tenant] then
    local plain = not claim_request.max_concurrent and call('HEXISTS', PREFIX .. 'tenants', tenant) == 0
    shares[tenant] = plain and PLAIN_SHARE or tenants().share_of(tenant, claim_request.max_concurrent)
  end
  return shares[tenant]
end

-- A walk has the function `share_of`, and gathers in `lists` those that it has opened.
local function open_list(walk, list, place)
  if list then
    list.share, list.place = walk.share_of(list.name), place
    list.turn = list.share.weight * claim_request.stride
    list.left = left_of(list.turn, place)
    list.next_job = jobs_in(list, math.min(list.left, list.share.room or list.left))
    walk.lists[#walk.lists + 1] = list
  end
  return list
end

-- Yields a tenant's list and what `jobs_in` does. For each job that the caller takes, it must lower the list's `left`,
-- and set its `last` to the job's number in the walk.
local function tenants_in_turn(queue, walk)
  local next_list, waiting, first, last, list = lists_in(queue), {}, 1, 0, nil
  return function()
    while true do
      if list and list.left == 0 then
        last = last + 1
        waiting[last], list = list, nil
      end
      list = list or next_list and open_list(walk, next_list())
      if not list then
        if first > last then
          return nil
        end
        next_list, list, first = nil, waiting[first], first + 1
        list.left = list.turn
      end
      if (list.share.room or 1) > 0 then
        local member, id, record = list.next_job()
        if member then
          return list, member, id, record
        end
      end
      list = nil
    end
  end
end

-- Stores the new places of the tenants in a walk, where no `last` is above `count`. Returns whether it suspended any.
local function save_places(walk, count)
  local suspended = false
  for _, list in ipairs(walk.lists) do
    local place = list.last and (list.left > 0 and list.left < list.turn and -list.left or tickets + list.last)
    if (list.share.room or 1) <= 0 then
      tenants().suspend(list, place or list.place)
      suspended = true
    elseif place then
      call('ZADD', list.parent.key, 'XX', place, list.name)
    end
  end
  tickets = tickets + count
  return suspended
end

-- Yields the name of each queue that has ready jobs: those after `last`, and then those from the start up to it.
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

-- Yields those of a worker's own queues that have ready jobs. The names come in the order of their turns.
local function queues_among(names)
  local ready, i = #names > 0 and call('ZMSCORE', READY.key, unpack(names)) or {}, 0
  return function()
    repeat
      i = i + 1
    until ready[i] ~= false
    return names[i]
  end
end

-- Yields what `tenants_in_turn` does, one job from each queue in turn. A queue is opened when its first turn comes.
local function queues_in_turn(paused, walk)
  local next_name = claim_request.queues and queues_among(claim_request.queues)
    or queues_after(claim_request.last_queue)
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
        local list, member, id, record = source()
        if list then
          last = last + 1
          waiting[last] = source
          return list, member, id, record
        end
      end
    end
  end
end
