-- What the end of a job or of a claim means for other jobs. A script that may cause either calls `follow_up`.
--include salvage
--lazy tenants
--lazy dependencies

-- Returns nil if no job depends on another, and otherwise whether work is left for a later call.
local function follow_up()
  flush()
  if next(freed) and call('EXISTS', PREFIX .. 'full') == 1 then
    tenants().make_room(freed)
  end
  freed = {}
  if call('EXISTS', PREFIX .. 'dependents', PREFIX .. 'upstream', PREFIX .. 'chores') > 0 then
    return dependencies().move_on()
  end
  turned = {}
end
