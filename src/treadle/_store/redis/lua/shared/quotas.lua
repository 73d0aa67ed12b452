-- What counts against a tenant's quotas.
--
--   submitted    zset    the tenant and id of each waiting job that was submitted or replayed, sorted by name
--   submissions  zsets   one for each tenant: the times of those of the last minute
--lazy tenants

local function quota_of(tenant)
  local quota = tenants().settings_of(tenant)
  quota.pending, quota.log = counting().count_under(SUBMITTED, tenant), counting().log_of('submissions', tenant, 60)
  return quota
end
