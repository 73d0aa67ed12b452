-- Where jobs with a limit key wait. A pending one is always in its lane. It is "offered" if it is on its ready line as
-- well, and otherwise parked. So parking and offering change no record, and offering twice changes nothing.
--
--   lanes      shelf   key > queue > tenant > its pending jobs, by rank
--   tasks      zsets   one for each key that has lanes: the tasks that have had jobs in them
--   doubts     shelf   task > keys that its rule may no longer fit, or whose mark may be lost
--   marks      shelf   a limit's name > its keys, by when a claim should look whether they have room. Below 0, any
--                      claim looks, and none is made for it
--   holders    zset    the key and id of each claim, sorted by name
--   holds      zset    keys by the end of their hold

local LANES, DOUBTS, MARKS = root('lanes'), root('doubts'), root('marks')
local HOLDERS, HOLDS = root('holders'), root('holds')

local function name_of(key)
  return string.match(key, '^[^\31]*')
end

-- A key that is only a name is shared by all tenants.
local function is_shared(key)
  return name_of(key) == key
end

local function marks_of(key)
  return child(MARKS, name_of(key))
end

local function lane_of(job)
  return child(child(child(LANES, job.limit_key), job.queue), job.tenant)
end

local function ready_line(lane)
  return child(child(READY, lane.parent.name), lane.name)
end

local function tasks_of(key)
  local shelf = child(LANES, key)
  shelf.tasks = shelf.tasks or root('tasks' .. SEPARATOR .. key)
  return shelf.tasks
end

-- Under each of its tasks, since no worker may know that of its first job.
local function doubt(key)
  after_flush(tasks_of(key), function(tasks)
    for _, task in ipairs(members(tasks)) do
      add(child(DOUBTS, task), '0', key)
    end
  end)
end

local function mark(shelf)
  local marks = marks_of(shelf.name)
  if call('EXISTS', shelf.key) == 0 then
    call('UNLINK', tasks_of(shelf.name).key)
    return remove(marks, shelf.name)
  end
  if is_shared(shelf.name) then
    call('ZADD', marks.key, now, shelf.name)
  else -- It keeps its place among the other keys of its limit.
    call('ZADD', marks.key, 'LT', now, shelf.name)
  end
  register(marks)
  topics.jobs = topics.jobs or shelf.rings or nil
end

-- The key may have room for a parked job. A claim that knows the rule will tell.
local function stir(key, quietly)
  local shelf = child(LANES, key)
  shelf.rings = shelf.rings or not quietly
  after_flush(shelf, mark)
end

-- A lane that was set aside, since its tenant could not use the key, goes back among the others.
local function revive(lane)
  if is_shared(lane.parent.parent.name) then
    call('ZADD', lane.parent.key, 'XX', 'LT', ticket(), lane.name)
  end
end

-- A job that comes first in its lane is offered at once, so that it keeps its place among the jobs of other keys.
local function tend(lane)
  local key, first = lane.parent.parent, call('ZRANGE', lane.key, '0', '1', 'WITHSCORES')
  local offered = first[1] and lane.entered[first[1]]
  if offered then
    add(ready_line(lane), first[2], first[1])
  end
  if lane.shortened then
    revive(lane)
  end
  if lane.shortened or first[3] or not offered then
    stir(key.name, key.claimed)
  end
  lane.entered, lane.shortened = nil
end

local function place(job, visit)
  local lane, member = lane_of(job), rank(job)
  lane.entered = lane.entered or {}
  visit(lane, job.priority and -job.priority or '0', member)
  if visit == add then
    lane.entered[member] = true
    add(tasks_of(job.limit_key), '0', job.task)
  else
    remove(ready_line(lane), member)
    lane.shortened = true
  end
  after_flush(lane, tend)
end

local function hold(key, moment)
  call('ZADD', HOLDS.key, 'GT', moment, key)
end

local function held_until(key)
  local moment = tonumber(call('ZSCORE', HOLDS.key, key))
  return moment and moment > now and moment or nil
end

return {
  LANES = LANES,
  DOUBTS = DOUBTS,
  MARKS = MARKS,
  HOLDERS = HOLDERS,
  HOLDS = HOLDS,
  name_of = name_of,
  is_shared = is_shared,
  marks_of = marks_of,
  lane_of = lane_of,
  ready_line = ready_line,
  tasks_of = tasks_of,
  doubt = doubt,
  stir = stir,
  revive = revive,
  place = place,
  hold = hold,
  held_until = held_until,
}
