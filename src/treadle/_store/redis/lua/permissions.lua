#!lua flags=no-writes
-- A script that is denied a command stops halfway, so this runs before a store's first write.

local ON_KEYS = { EXISTS = true, UNLINK = true }

for _, command in ipairs({ 'HSET', 'HDEL', 'ZADD', 'ZREM', 'ZREMRANGEBYSCORE', 'HINCRBYFLOAT', 'EXISTS', 'UNLINK' }) do
  local word = ON_KEYS[command] and PREFIX .. 'jobs' or '0'
  if not redis.acl_check_cmd(command, PREFIX .. 'jobs', word, word) then
    return redis.error_reply('NOPERM it may not run ' .. command .. ' on ' .. PREFIX .. '*')
  end
end
