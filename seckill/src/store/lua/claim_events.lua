-- Lends a node up to `most` events that are due. Each falls due again when the loan ends, so a
-- node that dies loses none. Returns the time and the events.
local outbox, due = KEYS[1], KEYS[2]
local most, loan_ms = tonumber(ARGV[1]), ARGV[2]
local now = now_ms()

-- A sale writes one entry for its whole batch. Here it becomes one event for each order, so that
-- each succeeds or fails alone.
local ready = redis.call('ZCOUNT', due, '-inf', now)
while ready < most do
  local oldest = redis.call('XRANGE', outbox, '-', '+', 'COUNT', 1)[1]
  if not oldest then
    break
  end
  local _, item, _, entry, _, batch, _, lines = unpack(oldest[2])
  for line, order in ipairs(cjson.decode(lines)) do
    local id = batch .. '-' .. (line - 1)
    redis.call('ZADD', due, now, cjson.encode({ item, id, order[1], order[2], entry }))
    ready = ready + 1
  end
  redis.call('XDEL', outbox, oldest[1])
end

local events = redis.call('ZRANGEBYSCORE', due, '-inf', now, 'LIMIT', 0, most)
for _, event in ipairs(events) do
  redis.call('ZADD', due, now + loan_ms, event)
end
return { now, events }
