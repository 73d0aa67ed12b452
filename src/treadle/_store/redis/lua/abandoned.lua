#!lua flags=allow-oom
--include waiting_jobs

local ids, left_out = {}, set_of(request)

local function gather(worker)
  local index = child(CLAIMS, worker)
  local claimed, sound = members(index, BATCH - #ids), {}
  for _, job in ipairs(load_or_repair(claimed)) do
    sound[job.id] = job.worker == worker
  end
  for _, id in ipairs(claimed) do
    if sound[id] then
      ids[#ids + 1] = id
    else
      remove(index, id)
    end
  end
  unregister_if_empty(index)
end

for _, worker in ipairs(members(CLAIMS)) do
  if #ids < BATCH and not left_out[worker] and (tonumber(call('ZSCORE', PREFIX .. 'leases', worker)) or 0) <= now then
    gather(worker)
  end
end
advance_waiting_jobs()
return finish(read_columns(ids))
