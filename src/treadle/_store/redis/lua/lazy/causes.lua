-- Indexing dead jobs by their cause. Each is also listed in the scopes of its cause.
--include writes

local roots = {}

function M.deaths(tenant)
  roots[tenant] = roots[tenant] or root('died' .. SEPARATOR .. tenant)
  return roots[tenant]
end

local function score_by_last_death(index)
  local last = call('ZRANGE', index.key, '-1', '-1', 'WITHSCORES')[2]
  if last then
    add(index.parent, last, index.name)
  end
end

function M.each_entry(job, visit)
  for _, tenant in ipairs({ job.tenant, OTHERS }) do
    local index = child(M.deaths(tenant), job.task .. SEPARATOR .. job.cause)
    visit(index, job.finished_at, job.id)
    after_flush(index, score_by_last_death)
  end
  for _, index in ipairs(find_listings(job, 'dead', job.cause)) do
    visit(index, job.position, job.id)
  end
end
