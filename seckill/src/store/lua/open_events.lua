-- Makes an event of each of an item's next orders, so that each succeeds or fails alone.
local item, orders, outbox, due = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local name, ticket, enough = ARGV[1], ARGV[2], tonumber(ARGV[3])
-- A first try falls due long ago, so that however many retries there are, it goes before them.
local LONG_AGO_MS = 1e13

local room = enough - redis.call('ZCOUNT', due, '-inf', 0)
-- Deleting the ticket shows that no other node has, and lets the script write when Redis is full.
if room <= 0 or redis.call('XDEL', outbox, ticket) == 0 then
  return
end

local from = redis.call('HGET', item, 'unannounced')
while from and room > 0 do
  local this, following = unpack(redis.call('XRANGE', orders, from, '+', 'COUNT', 2))
  if this then
    local entry, _, batch, _, lines = this[1], unpack(this[2])
    for line, order in ipairs(cjson.decode(lines)) do
      local event = cjson.encode({ name, batch .. '-' .. (line - 1), order[1], order[2], entry })
      redis.call('ZADD', due, entry:match('%d+') - LONG_AGO_MS, event)
      room = room - 1
    end
  end
  from = following and following[1]
end

if from then
  -- To the back of the line, so that a hot item holds up no other.
  local again = redis.call('XADD', outbox, '*', 'item', name)
  redis.call('HSET', item, 'unannounced', from, 'ticket', again)
else
  redis.call('HDEL', item, 'unannounced', 'ticket')
end
