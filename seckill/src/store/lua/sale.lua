-- The start of every script that sells.
local item, orders, outbox = KEYS[1], KEYS[2], KEYS[3]
local name, batch, lines = ARGV[1], ARGV[2], ARGV[3]
local receipt = 'receipt:' .. batch

-- Stores a batch in three commands, however many orders it has. `...` is more fields and values.
local function store(notify, stock, ...)
  local entry = redis.call('XADD', orders, '*', 'batch', batch, 'lines', lines)
  redis.call('HSET', item, 'stock', stock, 'version', batch, receipt, entry, ...)
  if notify == '1' then
    redis.call('XADD', outbox, '*', 'item', name, 'entry', entry, 'batch', batch, 'lines', lines)
  end
end
