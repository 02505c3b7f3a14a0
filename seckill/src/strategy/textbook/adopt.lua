-- Hands an unsold item to the textbook strategies. Returns 0 if it cannot be theirs.
local item, orders, textbook_stock = KEYS[1], KEYS[2], KEYS[3]
local stock, textbook = unpack(redis.call('HMGET', item, 'stock', 'textbook'))

if textbook then
  return 1
end
if not stock or redis.call('EXISTS', orders, textbook_stock) > 0 then
  return 0
end
redis.call('SET', textbook_stock, stock)
redis.call('HSET', item, 'textbook', 1, 'version', ARGV[1])
return 1
