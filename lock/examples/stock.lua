-- Reads the stock, after setting it if given a new one. ARGV: issuer, token, [new stock]
if not fence(KEYS[1], ARGV[1], ARGV[2]) then
  return redis.error_reply('STALE the lock has passed to another holder')
end
if ARGV[3] then redis.call('HSET', KEYS[1], 'stock', ARGV[3]) end
return redis.call('HGET', KEYS[1], 'stock')
