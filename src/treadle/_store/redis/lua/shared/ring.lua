-- The order in which ready jobs are offered. Queues take turns by name, after the one that the worker served last:
-- workers serve different queues, so they cannot share one order. Within a queue, a tenant's place is the ticket of its
-- last turn with any worker. In mid-turn it is minus the jobs that are left, which keeps it in front, and at rest it
-- is infinite. Nothing may be flushed during a walk, which reads by offset.
--include jobs
--lazy tenants

-- Shelves that are named on their parent and have nothing, as after an eviction.
local hollow = {}

local function drop_hollow()
  for _, shelf in ipairs(hollow) do
    evicted[#evicted + 1] = shelf.key
    unregister_if_empty(shelf)
  end
  hollow = {}
end

-- Reads a shelf in growing pages, since a walk may stop at its first job or take a thousand.
local function pages(shelf, size, most, scored)
  local offset = 0
  return function()
    if not size then
      return {}
    end
    local last = offset + size - 1
    local page = scored and call('ZRANGE', shelf.key, offset, last, 'WITHSCORES') or call('ZRANGE', shelf.key, offset, last)
    if offset + #page == 0 then
      hollow[#hollow + 1] = shelf
    end
    offset = last + 1
    size = #page == (scored and 2 * size or size) and math.min(offset * 3, offset < most and most - offset or BATCH)
    return page
  end
end

-- Yields the line of each tenant that is not at rest, and its place.
local function lines_on(queue)
  local next_page, page, i = pages(queue, 2, BATCH, true), {}, 0
  return function()
    if i >= #page then
      page, i = next_page(), 0
    end
    i = i + 2
    if page[i] and page[i] ~= 'inf' then
      return child(queue, page[i - 1]), tonumber(page[i])
    end
    i = i - 2
  end
end

-- Yields a rank on the line, and that job's id and record.
local function jobs_on(line, likely, most)
  local next_page, sub, ranks, ids, records = pages(line, math.min(likely, most), most), string.sub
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

-- A walk has `share_of`, `stride`, and the `most` jobs that it will take. It gathers the `lines` that it meets.
local function meet(walk, line, place)
  if line then
    line.share, line.place = walk.share_of(line.name), place
    line.turn = line.share.weight * walk.stride
    line.left = left_of(line.turn, place)
    line.next_job = jobs_on(line, math.min(line.left, line.share.room or line.left), walk.most)
    walk.lines[#walk.lines + 1] = line
  end
  return line
end

-- Yields a line and what `jobs_on` does. For each job that it takes, the caller lowers the line's `left` and sets `last`.
local function tenants_in_turn(queue, walk)
  local next_line, waiting, first, last, line = lines_on(queue), {}, 1, 0, nil
  return function()
    while true do
      if line and line.left == 0 then
        last = last + 1
        waiting[last], line = line, nil
      end
      line = line or next_line and meet(walk, next_line())
      if not line then
        if first > last then
          return nil
        end
        next_line, line, first = nil, waiting[first], first + 1
        line.left = line.turn
      end
      if (line.share.room or 1) > 0 then
        local member, id, record = line.next_job()
        if member then
          return line, member, id, record
        end
      end
      line = nil
    end
  end
end

-- Moves the lines that have given jobs. Their `last` is at most `count`. Returns whether a tenant came to rest.
local function rotate(walk, count)
  local rested = false
  for _, line in ipairs(walk.lines) do
    local place = line.last and (line.left > 0 and line.left < line.turn and -line.left or tickets + line.last)
    if (line.share.room or 1) <= 0 then
      tenants().rest(line, place or line.place)
      rested = true
    elseif place then
      call('ZADD', line.parent.key, 'XX', place, line.name)
    end
  end
  tickets = tickets + count
  return rested
end

local PLAIN_SHARE, shares = { weight = 1 }, {}

local function share_of(tenant, usual_limit)
  if not shares[tenant] then
    local plain = not usual_limit and call('HEXISTS', PREFIX .. 'tenants', tenant) == 0
    shares[tenant] = plain and PLAIN_SHARE or tenants().share_of(tenant, usual_limit)
  end
  return shares[tenant]
end
