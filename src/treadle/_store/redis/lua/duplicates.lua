#!lua flags=no-writes
-- Returns, for each job of the request, the id of the stored job that has its idempotency key, or else its unique key.
--include jobs

local function holder(job, kind)
  local id = job[kind] and call('HGET', KEYS_TAKEN.key, key_field(job, kind))
  return id and call('HEXISTS', JOBS.key, id) == 1 and id
end

local ids = {}
for i, job in ipairs(request) do
  ids[i] = holder(job, 'idempotency_key') or holder(job, 'unique_key') or false
end
return ids
