-- True if `token` is not older than any that the hash `key` has seen from `issuer`, and records it.
local function fence(key, issuer, token)
  local field = 'fence:' .. issuer
  local newest = tonumber(redis.call('HGET', key, field)) or 0
  if tonumber(token) > newest then
    redis.call('HSET', key, field, token)
  end
  return tonumber(token) >= newest
end

