-- Applies one client's batch of requests. Those for one name apply in order, and each is safe to
-- repeat.
--
-- KEYS  the token counter, the client's barrier, then for each request: NAME, NAME's queue
-- ARGV  the batch's number, "1" to raise the barrier, a letter for each request's verb, then for
--       each request: the place, an argument
-- Reply the batch's token, then for each request that was not plain: its index, a standing, a number
--
-- A place is "baton1:CLIENT:NUMBER=". NAME holds the place and its token, or whatever another
-- library put there. The queue holds each waiter's place, its expiry and ";", oldest first.

local call, byte, sub, format = redis.call, string.byte, string.sub, string.format
local KEYS, ARGV = KEYS, ARGV
local TRY, JOIN, RENEW, LEAVE, RAISE = byte('tjnlr', 1, 5)
local ABSENT, WAITING, HOLDER, WANTED, NEW = 0, 1, 2, 4, 8
local values, verbs = call('MGET', unpack(KEYS)), ARGV[3]

-- A batch that timed out may yet arrive, after the batches that cleaned up behind it.
if values[2] and tonumber(ARGV[1]) <= tonumber(values[2]) then
  return redis.error_reply('ERR this batch was overtaken, or sent twice')
elseif ARGV[2] == '1' then
  call('SET', KEYS[2], ARGV[1], 'PX', '300000')
end

-- Tokens need only rise for each name, so one serves the whole batch. The clock is its floor, so
-- that it still rises after the counter is lost.
local replies, now_ms, token = { 0 }, nil, nil
local function reply(i, standing, number)
  local n = #replies
  replies[n + 1], replies[n + 2], replies[n + 3] = i - 1, standing, number
end
local function read_clock()
  local time = call('TIME')
  local seconds, micros = tonumber(time[1]), tonumber(time[2])
  now_ms = seconds * 1000 + (micros - micros % 1000) / 1000
  replies[1] = math.max(seconds * 1000000 + micros, (tonumber(values[1]) or 0) + 1)
  token = format('%d', replies[1])
  call('SET', KEYS[1], token)
end

-- First the plain requests, which are most: with nobody waiting, take, renew or give up a lock.
local touched, freed, others = {}, {}, nil
for i = 1, #verbs do
  local verb, name, place = byte(verbs, i), KEYS[2 * i + 1], ARGV[2 * i + 2]
  local argument, last, fate = ARGV[2 * i + 3], touched[name], 'other'
  local value = not last and values[2 * i + 1]
  local holds = value and sub(value, 1, #place) == place
  if values[2 * i + 2] then -- someone waits
  elseif verb == LEAVE and holds then
    fate, freed[#freed + 1] = 'freed', name
  elseif verb == RENEW and holds then
    call('PEXPIRE', name, argument)
    fate = 'renewed'
    reply(i, HOLDER, tonumber(sub(value, #place + 1)))
  elseif verb == JOIN or verb == TRY then
    if not token then read_clock() end
    if last == 'freed' then
      fate = call('SET', name, place .. token, 'PX', argument) and 'taken'
    elseif not last and call('SET', name, place .. token, 'NX', 'PX', argument) then
      fate = 'taken'
    end
  end
  if fate == 'other' then
    others = others or {}
    others[#others + 1] = i
    if last == 'freed' then call('DEL', name) end
  end
  touched[name] = fate
end
local gone = {}
for _, name in ipairs(freed) do
  if touched[name] == 'freed' then gone[#gone + 1] = name end
end
if #gone > 0 then call('DEL', unpack(gone)) end
if not others then return replies end

