#!lua flags=allow-oom
--lazy tenants

local tenant, changes = unpack(request)
local settings = tenants().settings_of(tenant)
for _, change in ipairs(changes) do
  settings[change[1]] = change[2]
end
put(tenants().SETTINGS, tenant, next(settings) and encode(settings))
flush()

tenants().resume(tenant)
local share = tenants().share_of(tenant)
if share.room and share.room <= 0 then
  tenants().mark_full(tenant, share)
end
topics.jobs = true
return finish()
