-- What the end of a job or of a claim means for other jobs. Each script that may cause either runs this step.
--include repair
--lazy tenants
--lazy dependencies

-- Returns nil if the store has no edges, and otherwise whether dependency events are left for a later call.
local function advance_waiting_jobs()
  flush()
  if next(freed_tenants) and call('EXISTS', PREFIX .. 'full') == 1 then
    tenants().resume_freed(freed_tenants)
  end
  freed_tenants = {}
  if call('EXISTS', PREFIX .. 'dependents', PREFIX .. 'upstream', PREFIX .. 'chores') > 0 then
    return dependencies().process_events()
  end
  changed_jobs = {}
end
