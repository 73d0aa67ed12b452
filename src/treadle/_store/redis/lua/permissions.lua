#!lua flags=no-writes
-- A script that is denied a command stops halfway, so this runs before a store's first write.
--include base

for _, command in ipairs({ 'HSET', 'HDEL', 'ZADD', 'ZREM' }) do
  if not redis.acl_check_cmd(command, PREFIX .. 'jobs', '0', '0') then
    return redis.error_reply('NOPERM it may not run ' .. command .. ' on ' .. PREFIX .. '*')
  end
end
if not redis.acl_check_cmd('EXISTS', PREFIX .. 'jobs') then
  return redis.error_reply('NOPERM it may not run EXISTS on ' .. PREFIX .. '*')
end
