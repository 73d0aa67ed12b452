-- What counts against a tenant's quotas.
--lazy tenants

local function quota_of(tenant)
  local quota = tenants().settings_of(tenant)
  quota.pending = counting().count_under(SUBMITTED, tenant)
  quota.window = counting().window_of('submissions', tenant, 60)
  return quota
end
