-- Taking back jobs that other workers did not know, in the script that claims, before they can park them again.
--include ring
--include lines

-- Returns whether more may be left. Expired jobs do not count, or they could hide a fresh one from the claim.
local function take_back_from(queue, demand, lost)
  local wanted, met = demand.slots + demand.prefetch, 0
  local walk = { stride = demand.stride, most = wanted, lines = {} }
  function walk.share_of(tenant)
    return { weight = share_of(tenant, demand.max_concurrent).weight }
  end
  for line, member, id, record in tenants_in_turn(queue, walk) do
    local job = job_at(line, member, id, record, lost, line_of)
    met = met + 1
    if job then
      withdraw(job)
      job.unknown = nil
      save(job, 'pending')
      line.left, line.last = line.left - 1, met
      wanted = (job.expires_at or math.huge) > now and wanted - 1 or wanted
    end
    if wanted == 0 or met == BATCH then
      break
    end
  end
  rotate(walk, met)
  return wanted == 0 or met == BATCH
end

local function take_back(demand, known, paused)
  local serves, lost, more = demand.queues and set_of(demand.queues), {}, false
  for _, task in ipairs(members(UNKNOWN)) do
    for _, queue in ipairs(known[task] and members(child(UNKNOWN, task)) or {}) do
      if not paused[queue] and (not serves or serves[queue]) then
        more = take_back_from(child(child(UNKNOWN, task), queue), demand, lost) or more
      end
    end
  end
  salvage_lines(lost)
  flush()
  return more
end

return { take_back = take_back }
