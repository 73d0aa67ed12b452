#!lua flags=allow-oom
--include salvage

local retention = request

local expired = due(EXPIRING, now)
for _, job in ipairs(load_or_salvage(expired)) do
  terminate(job, 'cancelled', EXPIRED)
end
flush()

local pruned = due(FINISHED, now - retention)
for _, job in ipairs(load_or_salvage(pruned)) do
  erase(job)
end
flush()

local workers, leases = hash('workers'), root('leases')
for _, worker in ipairs(due(leases, now)) do
  if call('EXISTS', child(CLAIMS, worker).key) == 0 then
    remove(workers, worker)
    remove(leases, worker)
  end
end
return finish(#expired == BATCH or #pruned == BATCH)
