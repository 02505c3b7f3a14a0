-- The arguments of a decision that was made under a lock.
local expected, units, closes_at, notify, guessed, issuer, token = unpack(ARGV, 4, 10)
-- From here on, a field and its new value for each buyer and idempotency key.
local RECORDS = 11

local function has_closed()
  return closes_at ~= '' and now_ms() >= tonumber(closes_at)
end
