-- An index is a sorted set that holds either jobs or the names of child indexes. A child's name is in its parent for
-- just as long as the child is not empty. So all that exists can be found without a scan, and nothing is left behind.

local function root(name)
  return { key = PREFIX .. name, children = {} }
end

local function child(parent, name)
  local index = parent.children[name]
  if not index then
    index = { key = parent.key .. SEPARATOR .. name, children = {}, parent = parent, name = name }
    parent.children[name] = index
  end
  return index
end

local function members(index, count)
  return call('ZRANGE', index.key, '0', count and count - 1 or '-1')
end

local function due(index, moment, count)
  return call('ZRANGE', index.key, '-inf', moment, 'BYSCORE', 'LIMIT', '0', count or BATCH)
end

local READY, UNKNOWN, CLAIMS = root('ready'), root('unknown'), root('claims')
local FUTURE, EXPIRING, FINISHED = root('future'), root('expiring'), root('finished')

-- A scope is the index that lists the jobs of a tenant, or those of its jobs that have one group or cause. A job is
-- listed under its tenant and, unless that is the default one, also under OTHERS. So a listing of all tenants merges
-- just two scopes, and users without tenants write to only one.
local DEFAULT, OTHERS = 'default', ''

local scopes = {}

-- The root 'listed' names the tenants that have jobs, except for the default one.
local function scope(tenant, group, cause)
  local name = cause and tenant .. SEPARATOR .. (group or '') .. SEPARATOR .. cause
    or group and tenant .. SEPARATOR .. group
    or tenant
  if not scopes[name] then
    local named = name == tenant and tenant ~= DEFAULT and tenant ~= OTHERS
    scopes[name] = named and child(root('listed'), name) or root('listed' .. SEPARATOR .. name)
  end
  return scopes[name]
end
