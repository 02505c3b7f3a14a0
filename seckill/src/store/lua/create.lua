-- Creates an item unless it exists. ARGV is its name, a deadline, and then its fields and values.
local item, orders, names = KEYS[1], KEYS[2], KEYS[3]
local name, deadline_ms = ARGV[1], tonumber(ARGV[2])

if redis.call('EXISTS', item) == 0 then
  -- Orders with no item mean that its stock was lost, and starting afresh would sell it twice.
  if redis.call('EXISTS', orders) == 1 then
    return 'has_orders'
  end
  -- A call that was held up in the network must not bring back an item that has since been removed.
  if now_ms() > deadline_ms then
    return 'late'
  end
  redis.call('HSET', item, unpack(ARGV, 3))
  redis.call('SADD', names, name)
end
return 'exists'
