-- Reading records, any of which may have been evicted or overwritten.
--include base

local function parse(id, record)
  local readable, job = pcall(decode, record)
  return readable
    and type(job) == 'table'
    and job.id == id
    and type(job.state) == 'string'
    and type(job.queue) == 'string'
    and type(job.tenant) == 'string'
    and type(job.task) == 'string'
    and type(job.position) == 'number'
    and type(job.run_at) == 'number'
    and job
end

-- By id. A job that is missing or unreadable is false.
local function load_jobs(ids)
  local jobs = {}
  for i, record in ipairs(values_of(PREFIX .. 'jobs', ids)) do
    jobs[ids[i]] = record and parse(ids[i], record)
  end
  return jobs
end
