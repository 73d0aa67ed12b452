-- Checking a line's entries against the records.
--include salvage

-- The job that a place in a line stands for, or nothing if the line is out of date or the record is lost.
local function job_at(line, member, id, record, lost, home_of)
  local job = parse(id, record)
  if job and job.state == 'pending' and not job.worker and home_of(job) == line and rank(job) == member then
    return job
  end
  remove(line, member)
  if not job then
    lost[line.name] = lost[line.name] or {}
    table.insert(lost[line.name], id)
  end
end

local function salvage_lines(lost)
  for tenant, ids in pairs(lost) do
    salvage(ids, tenant)
  end
end
