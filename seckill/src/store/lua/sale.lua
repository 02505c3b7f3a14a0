-- The start of every script that sells.
local item, orders, outbox = KEYS[1], KEYS[2], KEYS[3]
local name, batch, lines = ARGV[1], ARGV[2], ARGV[3]
local receipt = 'receipt:' .. batch

-- Stores a batch in three commands, however many orders it has. `...` is more fields and values.
local function store(notify, stock, ...)
  local entry = redis.call('XADD', orders, '*', 'batch', batch, 'lines', lines)
  stock = string.format('%d', stock) -- Redis 7.2.0 to 7.2.4 would write 100000000 as 1e+8
  redis.call('HSET', item, 'stock', stock, 'version', batch, receipt, entry, ...)
  -- The stream of orders is the stream of events. The outbox lists the items that have new ones.
  if notify == '1' and redis.call('HSETNX', item, 'unannounced', entry) == 1 then
    redis.call('HSET', item, 'ticket', redis.call('XADD', outbox, '*', 'item', name))
  end
end
