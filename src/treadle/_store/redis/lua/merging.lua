-- What a new job does to the waiting job that has its unique key (I4, I8).

local writes, records, jobs = require('writes'), require('records'), require('jobs')

local M = {}
local OPTIONS = {
  'queue', 'format', 'priority', 'retries', 'timeout', 'group', 'parent_id', 'limit_key', 'batch_key',
}

local function take_fields(job, new, payload)
  for _, name in ipairs(OPTIONS) do
    job[name] = new[name]
  end
  writes.add(writes.hash('payload'), job.ids[1], payload)
  if new.meta or job.has_meta then
    writes.put(writes.hash('meta_data'), job.ids[1], new.meta)
  end
  job.expires_at, job.has_meta = new.expires_in and now + new.expires_in or new.expires_at, new.meta and true
end

-- `new` has the fields of a draft.
function M.merge(id, new, payload)
  writes.flush()
  local job = jobs.load({ id })[1]
  if not job then
    return
  end
  local due_at, stored_at = max(now + (new.delay or 0), new.at or 0), records.due_at(job.headers[1])
  local priority = new.priority or 0
  if new.replace_key then
    due_at = min(due_at, records.created_at(job.headers[1]) + (new.max_delay or math.huge))
    due_at = due_at > now and due_at or min(due_at, stored_at)
  elseif due_at < stored_at or priority > (job.priority or 0) then
    due_at, priority = min(due_at, stored_at), max(priority, job.priority or 0)
  else
    return
  end
  jobs.unindex(job)
  if job.limit_key then
    require('transitions').free_key(job.limit_key)
  end
  -- If the job has a claim, that is only for a worker to compute its keys. The next claim asks again.
  job.worker, job.token, job.lent = nil
  local state = job.blocked and 'blocked' or due_at > now and 'scheduled' or 'pending'
  if new.replace_key and (new.queue ~= job.queue or new.group ~= job.group) then
    jobs.list(job, false)
    job.state = nil -- It is listed anew.
  end
  if new.replace_key then
    take_fields(job, new, payload)
  end
  job.priority = priority ~= 0 and priority or nil
  records.set_due(job, due_at)
  jobs.save(job, state)
  topics.jobs = true
end

return M
