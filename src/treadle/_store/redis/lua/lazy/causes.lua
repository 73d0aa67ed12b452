-- Dead jobs by their cause. Each is also listed in the scopes of its cause.
--
--   died       shelves one for each tenant, and one for all: task and cause, by the last death > jobs by when they died
--include writes

local roots = {}

local function deaths(tenant)
  roots[tenant] = roots[tenant] or root('died' .. SEPARATOR .. tenant)
  return roots[tenant]
end

local function date(shelf)
  local last = call('ZRANGE', shelf.key, '-1', '-1', 'WITHSCORES')[2]
  if last then
    add(shelf.parent, last, shelf.name)
  end
end

local function place(job, visit)
  for _, tenant in ipairs({ job.tenant, OTHERS }) do
    local shelf = child(deaths(tenant), job.task .. SEPARATOR .. job.cause)
    visit(shelf, job.finished_at, job.id)
    after_flush(shelf, date)
  end
  local name = 'dead' .. SEPARATOR .. job.queue .. SEPARATOR .. job.task
  for _, tenant in ipairs({ job.tenant, job.tenant ~= DEFAULT and OTHERS or nil }) do
    visit(child(scope(tenant, nil, job.cause), name), job.position, job.id)
    if job.group then
      visit(child(scope(tenant, job.group, job.cause), name), job.position, job.id)
    end
  end
end

return { deaths = deaths, place = place }
