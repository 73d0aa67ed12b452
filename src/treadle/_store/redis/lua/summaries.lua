#!lua flags=no-writes
-- Returns each job's record, and the size of its opaque values.

local found = {}
for i, record in ipairs(values_of(PREFIX .. 'jobs', request)) do
  local size = 0
  for _, name in ipairs({ 'payload', 'meta_data', 'history', 'result', 'progress', 'log' }) do
    size = size + call('HSTRLEN', PREFIX .. name, request[i])
  end
  found[i] = { record, size }
end
return found
