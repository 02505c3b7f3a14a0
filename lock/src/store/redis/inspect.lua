-- Reads a lock. KEYS: NAME, its queue. Reply: the holder, its milliseconds left, the live waiters.
local time = redis.call('TIME')
local now_ms, waiters = time[1] * 1000 + time[2] / 1000, 0
local values = redis.call('MGET', KEYS[1], KEYS[2])
for expiry in string.gmatch(values[2] or '', '=(%d+);') do
  if tonumber(expiry) > now_ms then waiters = waiters + 1 end
end
local left_ms = redis.call('PTTL', KEYS[1])
-- A key of another type holds the name too, but has no value to show.
return { left_ms ~= -2 and (values[1] or ''), left_ms, waiters }
