-- Counting the jobs of each limit key, a page of keys at a time (R23).

local writes = require('writes')

local M = {}

local function scan(command, key, cursor, counts_of)
  local next_cursor, page = unpack(call(command, PREFIX .. key, cursor, 'COUNT', BATCH))
  local counts = {}
  for i = 1, #page, 2 do
    counts[#counts + 1] = counts_of(page[i], tonumber(page[i + 1]))
  end
  return next_cursor, counts
end

local SOURCES = {
  claims = function(cursor)
    return scan('HSCAN', 'claim_counts', cursor, function(field, count)
      local kind, key = split(field)
      return kind == 'key' and { key, count, 0 } or nil
    end)
  end,
  ready = function(cursor)
    return scan('HSCAN', 'key_counts', cursor, function(key, count)
      return { key, 0, count }
    end)
  end,
  ordered = function(cursor)
    return scan('ZSCAN', 'ordered', cursor, function(key)
      local claims = require('ordering').claims(key)
      return { key, claims, call('ZCARD', PREFIX .. join('ordered', key)) - claims }
    end)
  end,
  dead = function(cursor)
    return scan('ZSCAN', 'ordered_dead', cursor, function(key)
      return { key, 0, 0 }
    end)
  end,
}

-- Returns the names of the parts that `page` goes through. Those of the waitlists are a task and a queue.
function M.sources()
  return { 'claims', 'ready', 'ordered', 'dead', unpack(writes.members(writes.index('rechecks'), CHUNK)) }
end

-- Returns the next cursor, and some keys, each with the running and waiting jobs that this part adds to it (R23).
function M.page(request)
  local source, cursor = unpack(request)
  if SOURCES[source] then
    return { SOURCES[source](cursor) }
  end
  return { require('waitlists').count_page(source, cursor) }
end

return M
