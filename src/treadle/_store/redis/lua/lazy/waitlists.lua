-- Where jobs with a limit key wait. A pending one is always on its waitlist. It is "admitted" if it is also on its
-- ready list, where claims find it. So admitting a job, or undoing that, changes no record and is safe to repeat.

M.BY_LIMIT_KEY, M.RECHECKS, M.RULE_CHECKS = root('lanes'), root('marks'), root('doubts')
M.KEY_CLAIMS, M.HOLDS = root('holders'), root('holds')

function M.name_of(key)
  return string.match(key, '^[^\31]*')
end

-- A key that is only its limit's name is shared by all tenants.
function M.is_shared(key)
  return M.name_of(key) == key
end

function M.rechecks_of(key)
  return child(M.RECHECKS, M.name_of(key))
end

function M.queues_of(key)
  return child(M.BY_LIMIT_KEY, key)
end

function M.has_jobs(key)
  return call('EXISTS', M.queues_of(key).key) == 1
end

function M.waitlist_of(job)
  return child(child(child(M.BY_LIMIT_KEY, job.limit_key), job.queue), job.tenant)
end

function M.ready_list_of(waitlist)
  return child(child(READY, waitlist.parent.name), waitlist.name)
end

function M.tasks_of(key)
  local queues = child(M.BY_LIMIT_KEY, key)
  queues.tasks = queues.tasks or root('tasks' .. SEPARATOR .. key)
  return queues.tasks
end

-- Asks for a rule check of the key under each of its tasks, since perhaps no worker knows the task of its first job.
function M.recheck_rule(key)
  after_flush(M.tasks_of(key), function(tasks)
    for _, task in ipairs(members(tasks)) do
      add(child(M.RULE_CHECKS, task), '0', key)
    end
  end)
end

local function write_recheck(queues)
  local key, rechecks = queues.name, M.rechecks_of(queues.name)
  if not M.has_jobs(key) then
    call('UNLINK', M.tasks_of(key).key)
    return remove(rechecks, key)
  end
  if M.is_shared(key) then
    call('ZADD', rechecks.key, now, key)
  else -- A key that is due already keeps its place among the other keys of its limit.
    call('ZADD', rechecks.key, 'LT', now, key)
  end
  register(rechecks)
  topics.jobs = topics.jobs or queues.notify or nil
end

-- Makes a recheck due, because the key may have room for a waiting job. Unless `quietly`, it also notifies workers.
function M.recheck(key, quietly)
  local queues = M.queues_of(key)
  queues.notify = queues.notify or not quietly
  after_flush(queues, write_recheck)
end

-- Puts a waitlist back among the others, if admission.lua was skipping it because its tenant could not use the key.
function M.stop_skipping(waitlist)
  if M.is_shared(waitlist.parent.parent.name) then
    call('ZADD', waitlist.parent.key, 'XX', 'LT', ticket(), waitlist.name)
  end
end

-- A new job that comes first on its waitlist is admitted at once, so that it keeps its place among the jobs of other
-- keys. The key needs a recheck unless that was the only change, and the waitlist has no other job.
local function after_change(waitlist)
  local queues, first = waitlist.parent.parent, call('ZRANGE', waitlist.key, '0', '1', 'WITHSCORES')
  local admitted = first[1] and waitlist.entered[first[1]]
  if admitted then
    add(M.ready_list_of(waitlist), first[2], first[1])
  end
  if waitlist.shortened then
    M.stop_skipping(waitlist)
  end
  if waitlist.shortened or first[3] or not admitted then
    M.recheck(queues.name, queues.claimed)
  end
  waitlist.entered, waitlist.shortened = nil
end

function M.each_entry(job, visit)
  local waitlist, member = M.waitlist_of(job), rank(job)
  waitlist.entered = waitlist.entered or {}
  visit(waitlist, job.priority and -job.priority or '0', member)
  if visit == add then
    waitlist.entered[member] = true
    add(M.tasks_of(job.limit_key), '0', job.task)
  else
    remove(M.ready_list_of(waitlist), member)
    waitlist.shortened = true
  end
  after_flush(waitlist, after_change)
end

function M.held_until(key)
  local moment = tonumber(call('ZSCORE', M.HOLDS.key, key))
  return moment and moment > now and moment or nil
end
