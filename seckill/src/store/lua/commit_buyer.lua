-- Stores one purchase whose lock covers its buyer but not the stock. Other shards change the
-- version all the time, so this checks each thing that the decision rested on.
local buyer, bought_after, key = unpack(ARGV, RECORDS)
local stored_before, created, textbook, stock, bought, earlier = unpack(
  redis.call('HMGET', item, receipt, 'created', 'textbook', 'stock', buyer, key or '')
)

if stored_before then
  return 'stored'
end
if created and not fence(item, issuer, token) then
  return 'fenced'
end
if created ~= expected or textbook or has_closed() then
  return 'changed'
end
if stock - units < 0 or (bought or 0) + units ~= tonumber(bought_after) or earlier then
  return 'changed'
end

store(notify, stock - units, unpack(ARGV, RECORDS))
return 'stored'
