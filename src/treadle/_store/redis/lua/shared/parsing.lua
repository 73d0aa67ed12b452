-- Reading records, any of which may have been evicted or overwritten.

local function checked(record)
  local job = decode(record)
  -- This raises an error unless the fields that place a job have their types, and is cheaper than asking.
  local _ = job.position + job.run_at + #job.state + #job.queue + #job.tenant + #job.task
  return job
end

local function parse(id, record)
  local readable, job = pcall(checked, record)
  return readable and job.id == id and job
end
