-- Inserting a run of jobs that are due now, and have no key, group, meta, expiry or upstream job. It writes just what
-- inserting.lua would. Most enqueues are of this kind, and for one job the general code costs the server twice as much.

local M = {}

-- Adds the positions from `first` to `last` to a scope's listing, as positions.lua would.
local function list(scope, name, first, last)
  local set = join(scope, name)
  for start = first - first % PAGE, last, PAGE do
    local number, bytes = string.format('%d', start / PAGE), {}
    local stored = call('ZRANGE', set, number, number, 'BYSCORE')[1]
    for position = max(first, start), min(last, start + PAGE - 1) do
      bytes[#bytes + 1] = PAGE + position - start
    end
    if stored then
      call('ZREM', set, stored)
    end
    call('ZADD', set, number, (stored or number) .. string.char(unpack(bytes)))
  end
  return call('HINCRBY', scope, name, last - first + 1)
end

function M.insert(run)
  if call('SISMEMBER', PREFIX .. 'ordered_tasks', run.task) == 1 then
    return require('inserting').insert({ run })
  end
  local ids, count, existing = run.ids, #run.ids, call('HMGET', PREFIX .. 'jobs', unpack(run.ids))
  for i = 1, count do
    if existing[i] then
      return require('inserting').insert({ run })
    end
  end
  local queue, tenant = run.queue or DEFAULT, run.tenant or DEFAULT
  local payloads, before = values_of(run.payloads), last_position
  run.state, run.ids, run.payloads = 'pending', nil, nil
  local body, score, pack = encode(run), run.priority and tostring(-run.priority) or '0', struct.pack
  local records, values, positions, entries = { 0, 0 }, { 0, 0 }, { 0, 0 }, { 0, 0 }
  for i = 1, count do
    local id, header, first, second = ids[i], pack('>ddd', now, before + i, now), 2 * i - 1, 2 * i
    records[first], values[first], positions[first], entries[first] = id, id, string.format('%d', before + i), score
    records[second], values[second], positions[second], entries[second] = header .. body, payloads[i], id, header .. id
  end
  local ready, name = PREFIX .. 'ready' .. SEPARATOR .. queue, 'pending' .. SEPARATOR .. queue .. SEPARATOR .. run.task
  call('HSET', META, 'position', positions[2 * count - 1])
  call('HSET', PREFIX .. 'jobs', unpack(records))
  call('HSET', PREFIX .. 'payload', unpack(values))
  call('ZADD', PREFIX .. 'positions', unpack(positions))
  call('ZADD', join(ready, tenant), unpack(entries))
  if call('ZADD', ready, 'NX', '0', tenant) == 1 then
    call('ZADD', PREFIX .. 'ready', 'NX', '0', queue)
  end
  call('HINCRBY', PREFIX .. 'queue_counts', 'ready', count)
  call('HINCRBY', PREFIX .. 'queue_counts', join('ready', queue), count)
  if list(PREFIX .. join('listed', tenant), name, before + 1, before + count) == count then
    call('ZADD', PREFIX .. 'listed', 'NX', '0', tenant)
  end
  if tenant ~= DEFAULT then
    list(PREFIX .. join('listed', ALL_TENANTS), name, before + 1, before + count)
  end
  topics.jobs = true
  return {}
end

return M
