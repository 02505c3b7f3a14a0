-- Adds units, unless this key already has.
local item = KEYS[1]
local key, units, most, expected, version, textbook_stock = unpack(ARGV)
local created, total, earlier, textbook =
  unpack(redis.call('HMGET', item, 'created', 'total', key, 'textbook'))

if created ~= expected then
  return 'missing' -- a late copy must not reach a new item of the same name
elseif earlier then
  return earlier == units and 'added' or 'key_reused'
elseif total + units > tonumber(most) then
  return 'too_many'
end

redis.call('HSET', item, key, units, 'version', version)
redis.call('HINCRBY', item, 'total', units)
if textbook then
  redis.call('INCRBY', textbook_stock, units)
else
  redis.call('HINCRBY', item, 'stock', units)
end
return 'added'
