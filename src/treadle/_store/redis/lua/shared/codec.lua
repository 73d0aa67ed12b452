-- Reading jobs' records, any of which may have been evicted or overwritten.

local function checked(record)
  local job = decode(record)
  -- This raises an error unless the fields that index a job have their types. Calling `type` on each would cost more.
  local _ = job.position + job.run_at + #job.state + #job.queue + #job.tenant + #job.task
  return job
end

-- Returns the job, or false if its record is missing or damaged.
local function parse(id, record)
  local readable, job = pcall(checked, record)
  return readable and job.id == id and job
end

-- Returns jobs in full, as a column for each hash.
local function read_columns(ids)
  local columns = { ids }
  for i, name in ipairs({ 'jobs', 'payload', 'meta_data', 'history', 'result', 'progress', 'log' }) do
    columns[i + 1] = values_of(PREFIX .. name, ids)
  end
  return columns
end
