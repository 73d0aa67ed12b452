-- Taking back the jobs that other workers set aside (C7), within a claim so that none can set them aside again first.
--include fairness
--include repair

local function share_without_limit(tenant)
  return { weight = share_of(tenant).weight }
end

-- Returns whether more may be left. Expired jobs do not count, or they could hide a live one from the claim.
local function take_back_from(queue, lost)
  local walk, wanted, met = { share_of = share_without_limit, lists = {} }, wanted_jobs, 0
  for list, member, id, record in tenants_in_turn(queue, walk) do
    local job = job_at(list, member, id, record, lost, list_of)
    met = met + 1
    if job then
      unindex(job)
      job.unknown = nil
      save(job, 'pending')
      list.left, list.last = list.left - 1, met
      wanted = (job.expires_at or math.huge) > now and wanted - 1 or wanted
    end
    if wanted == 0 or met == BATCH then
      break
    end
  end
  save_places(walk, met)
  return wanted == 0 or met == BATCH
end

function M.take_back(known, paused)
  local serves, lost, more = claim_request.queues and set_of(claim_request.queues), {}, false
  for _, task in ipairs(members(UNKNOWN)) do
    for _, queue in ipairs(known[task] and members(child(UNKNOWN, task)) or {}) do
      if not paused[queue] and (not serves or serves[queue]) then
        more = take_back_from(child(child(UNKNOWN, task), queue), lost) or more
      end
    end
  end
  repair_by_tenant(lost)
  flush()
  return more
end
