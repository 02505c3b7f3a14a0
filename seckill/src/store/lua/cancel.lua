-- Cancels an order, and returns its units to the stock and to its buyer's allowance, once.
local item = KEYS[1]
local receipt, cancelled, buyer, units, version = unpack(ARGV)

if redis.call('HEXISTS', item, receipt) == 0 then
  return 0
end
if redis.call('HSETNX', item, cancelled, 1) == 1 then
  redis.call('HSET', item, 'version', version)
  redis.call('HINCRBY', item, 'stock', units)
  redis.call('HINCRBY', item, buyer, -units)
end
return 1
