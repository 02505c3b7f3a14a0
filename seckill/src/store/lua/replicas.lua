-- Ends each round of writes, and returns how many replicas must acknowledge it.
local memo, needed = KEYS[1], tonumber(ARGV[1])

-- WAIT covers only what precedes this connection's last write, and the round may have made none.
local function write(...)
  redis.call('HDEL', memo, 'master') -- a script that starts by deleting may go on when Redis is full
  redis.call('HSET', memo, ...)
end

local master, most = unpack(redis.call('HMGET', memo, 'master', 'most'))
if needed then
  if needed > 0 then
    write('master', master or '')
  end
  return needed
end

local info = redis.pcall('INFO', 'replication')
if info.err then
  return redis.error_reply('ERR INFO is not allowed, so give --replicas: ' .. info.err)
end
-- A master that was promoted starts a count of its own.
if master == info:match('master_replid2:(%x+)') then
  redis.call('DEL', memo)
  most = nil
end
-- A replica that has gone still counts: it may be on the other side of a split, and be promoted.
needed = math.max(select(2, info:gsub('state=online', '')), tonumber(most) or 0)
if needed > 0 then
  write('master', info:match('master_replid:(%x+)'), 'most', needed)
end
return needed
