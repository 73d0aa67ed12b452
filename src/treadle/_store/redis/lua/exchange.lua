#!lua flags=allow-oom
--include settling
--include waiting_jobs
--include claiming

with_claims(request.updates, update_progress)
local answer = { now = now, refused = settle_all(request.settlements) }
with_claims(request.releases, release)
local events_left = advance_waiting_jobs()
answer.next_due = promote()

local claimed, unkeyed, expired = { ids = {}, records = {} }, { ids = {}, records = {} }, { ids = {}, records = {} }
local moment = claim_request and claim(claimed, unkeyed, expired)
if #changed_jobs > 0 then -- The claim has ended some jobs, and their dependents may be free to run.
  events_left = advance_waiting_jobs() ~= nil
end
answer.next_due = events_left and now or moment and math.min(moment, answer.next_due or moment) or answer.next_due

local function with_values(jobs)
  local ids = jobs.ids
  return #ids > 0
    and { ids, jobs.records, values_of(PAYLOAD.key, ids), values_of(META_DATA.key, ids), values_of(HISTORY.key, ids) }
end

return finish({ encode(answer), with_values(claimed), with_values(unkeyed), with_values(expired) })
