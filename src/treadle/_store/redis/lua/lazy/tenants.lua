-- Tenants' settings and claims. A tenant at its limit is suspended: in each queue where a walk meets it, it goes behind
-- all others, where no walk reaches. It is resumed, in its old places, when one of its claims ends.
--include jobs
--lazy counting

local FULL = root('full')
M.SETTINGS = hash('tenants')

function M.settings_of(tenant)
  local readable, settings = pcall(decode, call('HGET', M.SETTINGS.key, tenant))
  return readable and type(settings) == 'table' and settings or {}
end

-- TENANT_CLAIMS has every lent claim, under no name, and all other claims except the default tenant's. So users without
-- tenants write nothing there, and the default tenant's claims are counted as all those that are not in it.
function M.running(tenant)
  if tenant ~= DEFAULT then
    return counting().count_under(TENANT_CLAIMS, tenant)
  end
  local claims = 0
  for _, worker in ipairs(members(CLAIMS)) do
    claims = claims + call('ZCARD', child(CLAIMS, worker).key)
  end
  return math.max(claims - call('ZCARD', TENANT_CLAIMS.key), 0)
end

-- Returns a tenant's weight and limit, and its `room` for more claims, which is nil if it has no limit.
function M.share_of(tenant, worker_limit)
  local own = M.settings_of(tenant)
  local limit = own.max_concurrent or tenant ~= DEFAULT and worker_limit or nil
  local room = limit and limit - M.running(tenant)
  return { weight = own.weight or 1, limit = limit, own = own.max_concurrent, room = room }
end

function M.places_of(tenant)
  return PREFIX .. 'rested' .. SEPARATOR .. tenant
end

function M.is_suspended(tenant)
  return call('ZSCORE', FULL.key, tenant)
end

function M.mark_full(tenant, share)
  call('ZADD', FULL.key, share.own and 'inf' or share.limit - share.room, tenant)
end

function M.suspend(list, place)
  M.mark_full(list.name, list.share)
  call('ZADD', M.places_of(list.name), place, list.parent.name)
  call('ZADD', list.parent.key, 'XX', 'inf', list.name)
end

function M.resume(tenant)
  local places = call('ZRANGE', M.places_of(tenant), '0', '-1', 'WITHSCORES')
  for i = 1, #places, 2 do
    call('ZADD', child(READY, places[i]).key, 'XX', places[i + 1], tenant)
  end
  call('UNLINK', M.places_of(tenant))
  call('ZREM', FULL.key, tenant)
end

function M.resume_freed(freed)
  for tenant in pairs(freed) do
    if M.is_suspended(tenant) then
      M.resume(tenant)
      topics.jobs = true
    end
  end
end

-- Resumes the tenants that only a stricter worker's limit has suspended. Returns whether there may be more.
function M.resume_below(worker_limit)
  local found = due(FULL, '(' .. (worker_limit or 'inf'))
  for _, tenant in ipairs(found) do
    M.resume(tenant)
  end
  return #found == BATCH
end
