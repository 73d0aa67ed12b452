#!lua flags=allow-oom
--include writes

local id, profile, lease = unpack(request)
local readable, before = pcall(decode, call('HGET', PREFIX .. 'workers', id))
local started_at = readable and type(before) == 'table' and before.started_at or now
add(hash('workers'), id, encode({ profile = profile, started_at = started_at, seen_at = now }))
add(root('leases'), now + lease, id)
return finish(encode(now))
