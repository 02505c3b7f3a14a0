-- The second half of the script that plain.lua begins: whatever involves a queue, or a repeat.

local FOREIGN_POLL_MS = 25

if not token then read_clock() end
if #others < #verbs then values = call('MGET', unpack(KEYS)) end
-- `stored` is each key as the requests so far have left it. Queues are saved once, at the end.
local stored, queue_ms = {}, {}
for i = 3, #KEYS do stored[KEYS[i]] = values[i] end

-- The token, if `place` holds the lock.
local function token_of(name, place)
  local value = stored[name]
  return value and sub(value, 1, #place) == place and tonumber(sub(value, #place + 1))
end

local function take(name, place, ttl_ms)
  local value = place .. token
  -- MGET shows a key of another type as missing, and NX leaves it alone.
  stored[name] = call('SET', name, value, 'NX', 'PX', ttl_ms) and value or 'foreign'
  return stored[name] == value
end

-- Drops the waiters that have expired, and gives a free lock to the first of the rest.
-- `place` gets the new `expiry`, where it was or at the back, or with no expiry is dropped too.
-- Returns the time until the first of the others expires.
local function settle(name, queue, place, expiry)
  local before = stored[queue]
  local waiters = before or ''
  if expiry and not string.find(waiters, place, 1, true) then waiters = waiters .. place .. '0;' end

  local kept, soonest, latest, granted = {}, math.huge, 0, nil
  for waiter, ends in string.gmatch(waiters, '([^=]+=)(%d+);') do
    if waiter == place then ends = format('%d', expiry or 0) end
    local left = ends - now_ms
    if left > 0 then
      -- A waiter that has died holds the lock only for as long as it would have held its place.
      if not stored[name] and take(name, waiter, format('%d', left)) then
        granted = waiter
      else
        kept[#kept + 1] = waiter .. ends .. ';'
        if left > latest then latest = left end
      end
      if waiter ~= place and left < soonest then soonest = left end
    end
  end
  stored[queue], queue_ms[queue] = #kept > 0 and table.concat(kept), latest

  -- Tells the holder that it holds the lock, and whether anyone waits, if either is news to it.
  local is_news = granted or (not before) ~= (not stored[queue])
  local client, grant = string.match(is_news and stored[name] or '', '^baton1:(%x+):(%d+=%d+)$')
  if client and not (granted and granted == place) then
    call('PUBLISH', 'baton-lock:' .. client, grant .. (stored[queue] and '+' or '-'))
  end
  return soonest
end

local function holder(name, queue, place, new)
  return HOLDER + (stored[queue] and WANTED or 0) + (new or 0), token_of(name, place)
end

-- Takes the lock if it is free and nobody waits, or renews it.
local function try(name, queue, place, ttl_ms)
  if stored[queue] then settle(name, queue) end
  if token_of(name, place) then
    call('PEXPIRE', name, ttl_ms)
    return holder(name, queue, place)
  elseif not stored[name] and take(name, place, ttl_ms) then
    return holder(name, queue, place, NEW)
  end
  return ABSENT, 0
end

-- Takes the lock or a place in its queue, or renews whichever it has.
local function join(name, queue, place, ttl_ms)
  if token_of(name, place) then return try(name, queue, place, ttl_ms) end
  local ask_again_ms = settle(name, queue, place, now_ms + ttl_ms)
  if token_of(name, place) then return holder(name, queue, place, NEW) end
  -- Nobody announces an expiry, or another library's release.
  local holder_ms = sub(stored[name], 1, 7) == 'baton1:' and call('PTTL', name) or -1
  return WAITING, math.min(ask_again_ms, holder_ms >= 0 and holder_ms + 1 or FOREIGN_POLL_MS)
end

-- The same, but never joins anew.
local function renew(name, queue, place, ttl_ms)
  if token_of(name, place) or string.find(stored[queue] or '', place, 1, true) then
    return join(name, queue, place, ttl_ms)
  end
  return ABSENT, 0
end

-- Gives up the lock or the place, and says whether it was the lock.
local function leave(name, queue, place)
  local held = token_of(name, place)
  if held then
    call('DEL', name)
    stored[name] = false
  end
  if stored[queue] then settle(name, queue, place) end
  return held and HOLDER or ABSENT, 0
end

-- For Redlock: makes every later token exceed `least`, if the lock is still ours.
local function raise(name, queue, place, least)
  if not token_of(name, place) then return ABSENT, 0 end
  if tonumber(least) >= tonumber(token) then
    token = format('%d', least + 1)
    call('SET', KEYS[1], token)
  end
  return holder(name, queue, place)
end

local actions = { [TRY] = try, [JOIN] = join, [RENEW] = renew, [LEAVE] = leave, [RAISE] = raise }
for _, i in ipairs(others) do
  local act = actions[byte(verbs, i)]
  reply(i, act(KEYS[2 * i + 1], KEYS[2 * i + 2], ARGV[2 * i + 2], ARGV[2 * i + 3]))
end
for queue, ttl_ms in pairs(queue_ms) do
  if stored[queue] then
    call('SET', queue, stored[queue], 'PX', format('%d', ttl_ms))
  else
    call('DEL', queue)
  end
end
return replies
