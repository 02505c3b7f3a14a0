-- Creates an item unless it exists. ARGV is its name, and then its fields and values.
local item, orders, names = KEYS[1], KEYS[2], KEYS[3]

if redis.call('EXISTS', item) == 0 then
  -- Orders with no item mean that its stock was lost, and starting afresh would sell it twice.
  if redis.call('EXISTS', orders) == 1 then
    return 0
  end
  redis.call('HSET', item, unpack(ARGV, 2))
  redis.call('SADD', names, ARGV[1])
end
return 1
