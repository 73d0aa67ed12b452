#!lua flags=no-writes

local seen = {}
for i, record in ipairs(values_of(PREFIX .. 'workers', request)) do
  local readable, worker = pcall(decode, record)
  if readable and type(worker) == 'table' and type(worker.seen_at) == 'number' then
    seen[#seen + 1] = { request[i], worker.seen_at }
  end
end
return encode(seen)
