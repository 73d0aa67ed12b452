-- The sweep's net, for what a lost record or key or a changed rule would leave wrong for ever. Each sweep takes a sample.
--include aftermath
--include lines

local SAMPLE = 100

-- Removes from a set of names and ids those whose job lacks a field, and calls `removed` with each of their names.
local function audit(set, field, removed)
  local entries, names, ids = call('ZRANDMEMBER', set.key, SAMPLE), {}, {}
  for i, entry in ipairs(entries) do
    names[i], ids[i] = string.match(entry, '^(%Z*)%z(.*)$')
  end
  for i, record in ipairs(values_of(JOBS.key, ids)) do
    if not (parse(ids[i], record) or {})[field] then
      remove(set, entries[i])
      removed(names[i])
    end
  end
end

local function wake_forgotten(queue)
  local places = call('ZRANDMEMBER', queue.key, SAMPLE, 'WITHSCORES')
  for i = 1, #places, 2 do
    local tenant = places[i]
    if places[i + 1] == 'inf' then
      if not (tenants().is_resting(tenant) and call('ZSCORE', tenants().places_of(tenant), queue.name)) then
        add(queue, ticket(), tenant)
        topics.jobs = true
      end
    end
  end
end

local function wake_idle()
  for _, tenant in ipairs(call('ZRANDMEMBER', PREFIX .. 'full', SAMPLE)) do
    if tenants().running(tenant) == 0 and tenants().settings_of(tenant).max_concurrent ~= 0 then
      freed[tenant] = true
    end
  end
end

local function first_lane(shelf)
  for _ = 1, 3 do
    local name = members(shelf, 1)[1]
    if not name then
      return unregister_if_empty(shelf)
    elseif shelf.parent.parent and shelf.parent.parent.parent then
      return shelf, name
    end
    shelf = child(shelf, name)
  end
end

-- It rings nothing: most of these keys are simply full. The keys go by in order, from one sweep to the next.
local function doubt_keys()
  local DOUBTS, last, lost = lanes().DOUBTS, call('HGET', META, 'doubted'), {}
  local keys = call('ZRANGE', lanes().LANES.key, last and '(' .. last or '-', '+', 'BYLEX', 'LIMIT', '0', SAMPLE)
  for _, key in ipairs(keys) do
    local lane, member = first_lane(child(lanes().LANES, key))
    local id = lane and string.sub(member, RANK_PREFIX + 1)
    local job = lane and job_at(lane, member, id, call('HGET', JOBS.key, id), lost, lanes().lane_of)
    if job then
      add(lanes().tasks_of(key), '0', job.task) -- They may have been evicted.
      lanes().doubt(key)
    else
      lanes().stir(key)
    end
  end
  salvage_lines(lost)
  if last or keys[SAMPLE] then
    put(hash('meta'), 'doubted', keys[SAMPLE])
  elseif #keys == 0 then
    for _, task in ipairs(members(DOUBTS)) do
      call('UNLINK', child(DOUBTS, task).key, DOUBTS.key)
    end
  end
end

local function mend()
  audit(BUSY, 'worker', function(tenant)
    freed[tenant] = true
  end)
  audit(lanes().HOLDERS, 'worker', lanes().stir)
  audit(SUBMITTED, 'submitted', function() end)
  for _, queue in ipairs(members(READY)) do
    wake_forgotten(child(READY, queue))
  end
  flush()
  wake_idle()
  doubt_keys()
  flush()
end
