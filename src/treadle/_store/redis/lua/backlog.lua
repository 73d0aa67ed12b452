#!lua flags=no-writes
--include jobs
--include parsing

local paused, found, list = set_of(call('SMEMBERS', PREFIX .. 'paused')), {}, {}

local function count(queue, tenant, jobs, due_at)
  local name = queue .. SEPARATOR .. tenant
  if not found[name] then
    found[name] = { queue = queue, tenant = tenant, jobs = 0, oldest_due_at = due_at }
    list[#list + 1] = found[name]
  end
  found[name].jobs, found[name].oldest_due_at = found[name].jobs + jobs, math.min(found[name].oldest_due_at, due_at)
end

local function due_at(member)
  return (struct.unpack('>d', member))
end

-- The oldest job is the first of some priority.
local function count_line(line)
  local jobs, start = call('ZCARD', line.key), '-inf'
  while true do
    local first = call('ZRANGE', line.key, start, '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')
    if not first[1] then
      return
    end
    count(line.parent.name, line.name, jobs, due_at(first[1]))
    jobs, start = 0, '(' .. first[2]
  end
end

local function each_line(shelf, visit, most)
  for _, queue in ipairs(members(shelf)) do
    for _, tenant in ipairs(paused[queue] and {} or members(child(shelf, queue), most)) do
      visit(child(child(shelf, queue), tenant))
    end
  end
end

local function count_parked(lane)
  local first = members(lane, 1)[1]
  if first and not call('ZSCORE', lanes().ready_line(lane).key, first) then
    count(lane.parent.name, lane.name, 1, due_at(first))
  end
end

each_line(READY, count_line)
for _, task in ipairs(members(UNKNOWN)) do
  each_line(child(UNKNOWN, task), count_line)
end

local ids = due(FUTURE, now, 10 * BATCH)
for i, record in ipairs(values_of(JOBS.key, ids)) do
  local job = parse(ids[i], record)
  if job and not paused[job.queue] then
    count(job.queue, job.tenant, 1, job.run_at)
  end
end

for _, name in ipairs(members(lanes().MARKS)) do
  for _, key in ipairs(due(child(lanes().MARKS, name), now)) do
    if not lanes().held_until(key) then
      each_line(child(lanes().LANES, key), count_parked, BATCH)
    end
  end
end
return encode(list)
