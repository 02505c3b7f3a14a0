-- Ends each round of writes, and returns how many replicas must acknowledge it.
local memo, needed = KEYS[1], tonumber(ARGV[1])

if not needed then
  local info = redis.pcall('INFO', 'replication')
  if info.err then
    return redis.error_reply('ERR INFO is not allowed, so give --replicas: ' .. info.err)
  end
  needed = select(2, info:gsub('state=online', ''))
  local had_replicas = redis.call('HGET', memo, 'master')

  if needed > 0 then
    redis.call('HSET', memo, 'master', info:match('master_replid:(%x+)'))
  elseif had_replicas == info:match('master_replid2:(%x+)') then
    -- Promoted, and so far alone. Nothing can take over from this master.
    redis.call('DEL', memo)
  elseif had_replicas then
    -- The replicas have gone. This master may be cut off, and one of them about to replace it.
    needed = 1
  end
end

-- WAIT covers only what precedes this connection's last write, and the round may have made none.
if needed > 0 then
  redis.call('HINCRBY', memo, 'rounds', 1)
end
return needed
