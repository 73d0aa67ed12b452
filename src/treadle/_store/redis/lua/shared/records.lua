--include base

-- Jobs in full, as a column for each hash.
local function records(ids)
  local columns = { ids }
  for i, name in ipairs({ 'jobs', 'payload', 'meta_data', 'history', 'result', 'progress', 'log' }) do
    columns[i + 1] = values_of(PREFIX .. name, ids)
  end
  return columns
end
