#!lua flags=no-writes
--include indexes

local batches = {}
for i, worker in ipairs(request and { request } or members(CLAIMS)) do
  batches[i] = values_of(PREFIX .. 'jobs', members(child(CLAIMS, worker)))
end
return batches
