-- Tenants' settings and claims. A tenant at its limit rests: it goes behind all others in each queue that meets it,
-- where no walk reaches, and gets its place back when a claim of its own ends.
--
--   tenants    hash    each tenant's own settings
--   full       zset    resting tenants, by the least `max_concurrent` of a worker that leaves them no room
--   rested     zsets   one for each resting tenant: its place in each queue
--include jobs
--lazy counting

local SETTINGS, FULL = hash('tenants'), root('full')

local function settings_of(tenant)
  local readable, settings = pcall(decode, call('HGET', SETTINGS.key, tenant))
  return readable and type(settings) == 'table' and settings or {}
end

-- `busy` has all claims that are lent, under no name, and the others unless they are the default tenant's. So those
-- who have no tenants write nothing there.
local function running(tenant)
  if tenant ~= DEFAULT then
    return counting().count_under(BUSY, tenant)
  end
  local claims = 0
  for _, worker in ipairs(members(CLAIMS)) do
    claims = claims + call('ZCARD', child(CLAIMS, worker).key)
  end
  return math.max(claims - call('ZCARD', BUSY.key), 0)
end

-- `room` is nil if it has no limit.
local function share_of(tenant, usual_limit)
  local own = settings_of(tenant)
  local limit = own.max_concurrent or tenant ~= DEFAULT and usual_limit or nil
  return { weight = own.weight or 1, limit = limit, own = own.max_concurrent, room = limit and limit - running(tenant) }
end

local function places_of(tenant)
  return PREFIX .. 'rested' .. SEPARATOR .. tenant
end

local function is_resting(tenant)
  return call('ZSCORE', FULL.key, tenant)
end

local function note_full(tenant, share)
  call('ZADD', FULL.key, share.own and 'inf' or share.limit - share.room, tenant)
end

local function rest(line, place)
  note_full(line.name, line.share)
  call('ZADD', places_of(line.name), place, line.parent.name)
  call('ZADD', line.parent.key, 'XX', 'inf', line.name)
end

local function wake(tenant)
  local places = call('ZRANGE', places_of(tenant), '0', '-1', 'WITHSCORES')
  for i = 1, #places, 2 do
    call('ZADD', child(READY, places[i]).key, 'XX', places[i + 1], tenant)
  end
  call('UNLINK', places_of(tenant))
  call('ZREM', FULL.key, tenant)
end

local function make_room(freed)
  for tenant in pairs(freed) do
    if is_resting(tenant) then
      wake(tenant)
      topics.jobs = true
    end
  end
end

-- Wakes those that rest only by a stricter worker's limit. Returns whether there may be more.
local function wake_below(usual_limit)
  local found = due(FULL, '(' .. (usual_limit or 'inf'))
  for _, tenant in ipairs(found) do
    wake(tenant)
  end
  return #found == BATCH
end

return {
  SETTINGS = SETTINGS,
  settings_of = settings_of,
  running = running,
  share_of = share_of,
  places_of = places_of,
  is_resting = is_resting,
  note_full = note_full,
  rest = rest,
  wake = wake,
  make_room = make_room,
  wake_below = wake_below,
}
