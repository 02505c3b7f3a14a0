-- Removes an item. Returns 0 if its orders are in the way.
local item, orders, names, outbox = unpack(KEYS)
local name, expected, with_orders, textbook_stock = unpack(ARGV)
local created, textbook, ticket = unpack(redis.call('HMGET', item, 'created', 'textbook', 'ticket'))

if (created or '') ~= expected then
  return 1 -- already gone, and a late copy of this call must spare a new item of the same name
end
if with_orders ~= '1' and redis.call('EXISTS', orders) == 1 then
  return 0
end

-- UNLINK frees a million buyers in the background.
redis.call('UNLINK', item, orders)
redis.call('SREM', names, name)
if ticket then
  redis.call('XDEL', outbox, ticket)
end
if textbook then
  redis.call('DEL', textbook_stock)
end
return 1
