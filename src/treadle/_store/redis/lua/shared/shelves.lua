-- A shelf is a sorted set that holds either jobs or the names of smaller shelves. A shelf's name is on its parent for
-- just as long as it is not empty. So all that exists can be found without a scan, and nothing is left behind.

local function root(name)
  return { key = PREFIX .. name, children = {} }
end

local function child(parent, name)
  local shelf = parent.children[name]
  if not shelf then
    shelf = { key = parent.key .. SEPARATOR .. name, children = {}, parent = parent, name = name }
    parent.children[name] = shelf
  end
  return shelf
end

local function members(shelf, count)
  return call('ZRANGE', shelf.key, '0', count and count - 1 or '-1')
end

local function due(shelf, moment, count)
  return call('ZRANGE', shelf.key, '-inf', moment, 'BYSCORE', 'LIMIT', '0', count or BATCH)
end

local READY, UNKNOWN, CLAIMS = root('ready'), root('unknown'), root('claims')
local FUTURE, EXPIRING, FINISHED = root('future'), root('expiring'), root('finished')

-- A job is listed under its tenant. Unless that is the default one, it is also listed under OTHERS, so that listing
-- all tenants merges just two scopes, and those who have no tenants pay for one. The same goes within its group.
local DEFAULT, OTHERS = 'default', ''

local scopes = {}

-- The shelf 'listed' names the tenants that have jobs, but for the default one.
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
