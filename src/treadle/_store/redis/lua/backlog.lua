#!lua flags=no-writes
--include jobs
--include codec

local paused, found, backlog = set_of(call('SMEMBERS', PREFIX .. 'paused')), {}, {}

local function count(queue, tenant, jobs, due_at)
  local name = queue .. SEPARATOR .. tenant
  if not found[name] then
    found[name] = { queue = queue, tenant = tenant, jobs = 0, oldest_due_at = due_at }
    backlog[#backlog + 1] = found[name]
  end
  found[name].jobs, found[name].oldest_due_at = found[name].jobs + jobs, math.min(found[name].oldest_due_at, due_at)
end

local function due_at(member)
  return (struct.unpack('>d', member))
end

-- A list is sorted by priority first, so its oldest job is the first one of some priority.
local function count_list(list)
  local jobs, start = call('ZCARD', list.key), '-inf'
  while true do
    local first = call('ZRANGE', list.key, start, '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')
    if not first[1] then
      return
    end
    count(list.parent.name, list.name, jobs, due_at(first[1]))
    jobs, start = 0, '(' .. first[2]
  end
end

local function each_list(index, visit, most)
  for _, queue in ipairs(members(index)) do
    for _, tenant in ipairs(paused[queue] and {} or members(child(index, queue), most)) do
      visit(child(child(index, queue), tenant))
    end
  end
end

local function count_waitlisted(waitlist)
  local first = members(waitlist, 1)[1]
  if first and not call('ZSCORE', waitlists().ready_list_of(waitlist).key, first) then
    count(waitlist.parent.name, waitlist.name, 1, due_at(first))
  end
end

each_list(READY, count_list)
for _, task in ipairs(members(UNKNOWN)) do
  each_list(child(UNKNOWN, task), count_list)
end

local ids = due(FUTURE, now, 10 * BATCH)
for i, record in ipairs(values_of(JOBS.key, ids)) do
  local job = parse(ids[i], record)
  if job and not paused[job.queue] then
    count(job.queue, job.tenant, 1, job.run_at)
  end
end

for _, name in ipairs(members(waitlists().RECHECKS)) do
  for _, key in ipairs(due(child(waitlists().RECHECKS, name), now)) do
    if not waitlists().held_until(key) then
      each_list(waitlists().queues_of(key), count_waitlisted, BATCH)
    end
  end
end
return encode(backlog)
