-- Applies one client's batch of requests, in order. Repeating a batch changes nothing more.
--
-- KEYS  the token counter, the client's barrier, then for each request: NAME, NAME's queue
-- ARGV  the client, the batch's number, "1" to raise the barrier, then for each request:
--       a verb, the number of the place, an argument
-- Reply for each request: a standing (see below), a number
--
-- NAME holds "baton1:CLIENT:PLACE=TOKEN", or whatever another library put there.
-- The queue holds "baton1:CLIENT:PLACE=EXPIRY;" for each waiter, oldest first.

local ABSENT, WAITING, HOLDER, WANTED, NEW = 0, 1, 2, 4, 8
local FOREIGN_POLL_MS, BARRIER_MS = 25, 600000

local values, stored = redis.call('MGET', unpack(KEYS)), {}
for i = 3, #KEYS do stored[KEYS[i]] = values[i] end

-- A batch that timed out may yet arrive, after the batches that cleaned up behind it.
if values[2] and tonumber(ARGV[2]) < tonumber(values[2]) then
  return redis.error_reply('ERR this batch was overtaken')
elseif ARGV[3] == '1' then
  redis.call('SET', KEYS[2], ARGV[2], 'PX', BARRIER_MS)
end

local function digits(number) return string.format('%.0f', number) end

local micros
local function now_us()
  if not micros then
    local time = redis.call('TIME')
    micros = time[1] * 1000000 + time[2]
  end
  return micros
end
local function now_ms() return math.floor(now_us() / 1000) end

-- Tokens need only rise for each name, so one serves the whole batch. The clock is its floor, so
-- that it still rises after the counter is lost.
local counter, token, token_text = tonumber(values[1]) or 0, nil, nil
local function new_token()
  if not token then
    token = math.max(counter + 1, now_us())
    counter, token_text = token, digits(token)
  end
  return token_text
end

-- The token, if `id` holds the lock.
local function token_of(name, id)
  local value = stored[name]
  return value and string.sub(value, 1, #id) == id and tonumber(string.sub(value, #id + 1))
end

-- Tells the holder, if it is one of ours, that it holds the lock and whether anyone waits.
local function tell_holder(name, queue)
  local client, grant = string.match(stored[name] or '', '^baton1:(%x+):(%d+=%d+)$')
  if client then
    redis.call('PUBLISH', 'baton-lock:' .. client, grant .. (stored[queue] and '+' or '-'))
  end
end

local function take(name, id, ttl_ms)
  local value = id .. new_token()
  -- MGET shows a key of another type as missing, and NX leaves it alone.
  stored[name] = redis.call('SET', name, value, 'NX', 'PX', ttl_ms) and value or 'foreign'
  return stored[name] == value
end

-- Drops the waiters that have expired, gives a free lock to the first of the rest, and saves them.
-- `id` gets the new `expiry`, in its old place or at the back, or with no expiry is dropped too.
-- Returns the time until the first of the others expires.
local function settle(name, queue, id, expiry)
  local before, now = stored[queue], now_ms()
  local waiters = before or ''
  if expiry and not string.find(waiters, id, 1, true) then waiters = waiters .. id .. '0;' end

  local kept, soonest, latest, granted = {}, math.huge, 0, nil
  for waiter, ends in string.gmatch(waiters, '([^=]+=)(%d+);') do
    if waiter == id then ends = expiry and digits(expiry) or '0' end
    local left = ends - now
    if left > 0 then
      -- A waiter that has died holds the lock only for as long as it would have held its place.
      if not stored[name] and take(name, waiter, left) then
        granted = waiter
      else
        kept[#kept + 1] = waiter .. ends .. ';'
        latest = math.max(latest, left)
      end
      if waiter ~= id then soonest = math.min(soonest, left) end
    end
  end

  stored[queue] = #kept > 0 and table.concat(kept)
  if stored[queue] then
    redis.call('SET', queue, stored[queue], 'PX', latest)
  elseif before then
    redis.call('DEL', queue)
  end
  if granted ~= id and (granted or (not before) ~= (not stored[queue])) then
    tell_holder(name, queue)
  end
  return soonest
end

local function holder(name, queue, id, new)
  return HOLDER + (stored[queue] and WANTED or 0) + (new or 0), token_of(name, id)
end

local verbs = {}

-- Takes the lock if it is free and nobody waits.
function verbs.try(name, queue, id, ttl_ms)
  if not stored[name] and not stored[queue] and take(name, id, ttl_ms) then
    return HOLDER + NEW, token
  end
  if stored[queue] then settle(name, queue) end
  if token_of(name, id) then
    redis.call('PEXPIRE', name, ttl_ms)
    return holder(name, queue, id)
  elseif not stored[name] and take(name, id, ttl_ms) then
    return HOLDER + NEW, token
  end
  return ABSENT, 0
end

-- Takes the lock or a place in its queue, or renews whichever it has.
function verbs.join(name, queue, id, ttl_ms)
  if token_of(name, id) or not (stored[name] or stored[queue]) then
    local standing, number = verbs.try(name, queue, id, ttl_ms)
    if standing ~= ABSENT then return standing, number end
  end
  local ask_again_ms = settle(name, queue, id, now_ms() + ttl_ms)
  if token_of(name, id) then return holder(name, queue, id, NEW) end
  -- Nobody announces an expiry, or another library's release.
  if string.sub(stored[name], 1, 7) ~= 'baton1:' then return WAITING, FOREIGN_POLL_MS end
  local holder_ms = redis.call('PTTL', name)
  return WAITING, math.min(ask_again_ms, holder_ms >= 0 and holder_ms + 1 or FOREIGN_POLL_MS)
end

-- The same, but never joins anew.
function verbs.renew(name, queue, id, ttl_ms)
  if token_of(name, id) or string.find(stored[queue] or '', id, 1, true) then
    return verbs.join(name, queue, id, ttl_ms)
  end
  return ABSENT, 0
end

-- Gives up the lock or the place, and says whether it was the lock.
function verbs.leave(name, queue, id)
  local held = token_of(name, id)
  if held then
    redis.call('DEL', name)
    stored[name] = false
  end
  if stored[queue] then settle(name, queue, id) end
  return held and HOLDER or ABSENT, 0
end

-- For Redlock: makes every later token exceed `least`, if the lock is still ours.
function verbs.raise(name, queue, id, least)
  if not token_of(name, id) then return ABSENT, 0 end
  if tonumber(least) > counter then counter, token = tonumber(least), nil end
  return holder(name, queue, id)
end

local replies, client, first_counter = {}, 'baton1:' .. ARGV[1] .. ':', counter
for i = 1, #KEYS / 2 - 1 do
  local verb, id, argument = ARGV[3 * i + 1], client .. ARGV[3 * i + 2] .. '=', ARGV[3 * i + 3]
  replies[2 * i - 1], replies[2 * i] = verbs[verb](KEYS[2 * i + 1], KEYS[2 * i + 2], id, argument)
end
if counter ~= first_counter then
  redis.call('SET', KEYS[1], counter == token and token_text or digits(counter))
end
return replies
