-- The rules of rules.rs, for one purchase, and the sale if they allow it.
local our_format, quantity, is_anonymous, buyer, key = unpack(ARGV, 4)
local stored_before, format, textbook, stock, limit, opens, closes, anonymous, notify, bought, earlier =
  unpack(redis.call('HMGET', item, receipt, 'format', 'textbook', 'stock', 'per_buyer_limit',
    'opens_at_ms', 'closes_at_ms', 'anonymous', 'notify', buyer, key or ''))

if stored_before then return 'sold' end
if not format then return 'missing' end
if format ~= our_format then return 'its format is ' .. format end
if not (tonumber(stock) and tonumber(limit)) then return 'its stock or limit is damaged' end
if textbook then return 'textbook' end

if earlier then return earlier end
if is_anonymous == '1' and anonymous ~= '1' then return 'needs_buyer' end
if opens or closes then
  local now = now_ms()
  if opens and now < tonumber(opens) then return 'not_open' end
  if closes and now >= tonumber(closes) then return 'closed' end
end
bought, stock = (bought or 0) + quantity, stock - quantity
if bought > tonumber(limit) then return 'limit_reached' end
if stock < 0 then return 'sold_out' end

bought = string.format('%d', bought)
if key then
  store(notify, stock, buyer, bought, key, batch .. '-0 ' .. quantity)
else
  store(notify, stock, buyer, bought)
end
return 'sold'
