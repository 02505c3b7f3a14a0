-- Lends a node up to `most` events that are due. Each falls due again when the loan ends, so a
-- node that dies loses none. Returns the time and the events.
local due, most, loan_ms = KEYS[1], ARGV[1], ARGV[2]
local now = now_ms()

local events = redis.call('ZRANGEBYSCORE', due, '-inf', now, 'LIMIT', 0, most)
for _, event in ipairs(events) do
  redis.call('ZREM', due, event) -- a script that starts by deleting may go on when Redis is full
  redis.call('ZADD', due, now + loan_ms, event)
end
return { now, events }
