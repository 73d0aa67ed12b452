-- Reading the indexes that list jobs by state, queue and task.
--include indexes

local function scopes_for(tenant, group, cause)
  return tenant and { scope(tenant, group, cause) } or { scope(DEFAULT, group, cause), scope(OTHERS, group, cause) }
end

local function state_queue_task(name)
  return string.match(name, '^(%Z*)%z(%Z*)%z(%Z*)$')
end

-- Calls `visit` with each index whose jobs match a filter.
local function each_listing(where, visit)
  local states, tasks = set_of(where.states), where.tasks and set_of(where.tasks)
  for _, listing in ipairs(scopes_for(where.tenant, where.group, where.cause)) do
    for _, name in ipairs(members(listing)) do
      local state, queue, task = state_queue_task(name)
      local wanted = task == (where.task or task) and (not tasks or tasks[task])
      if wanted and states[state] and queue == (where.queue or queue) then
        visit(child(listing, name))
      end
    end
  end
end
