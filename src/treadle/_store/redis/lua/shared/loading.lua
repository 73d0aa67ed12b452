-- Reading records, any of which may have been evicted or overwritten.
--include base

local function checked(record)
  local job = decode(record)
  -- This raises an error unless the fields that place a job have their types, at a tenth of the cost of asking.
  local _ = job.position + job.run_at + #job.state + #job.queue + #job.tenant + #job.task
  return job
end

local function parse(id, record)
  local readable, job = pcall(checked, record)
  return readable and job.id == id and job
end

-- By id. A job that is missing or unreadable is false.
local function load_jobs(ids)
  local jobs = {}
  local records = values_of(PREFIX .. 'jobs', ids)
  for i = 1, #ids do
    jobs[ids[i]] = parse(ids[i], records[i])
  end
  return jobs
end
