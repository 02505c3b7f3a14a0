-- Stores a decision if the item is still as it was read, and no later holder has written.

-- Where the node guessed that every buyer is new, the same read checks the guess.
local fields = { receipt, 'version', 'stock', 'fence:' .. issuer }
if guessed == '1' then
  for i = RECORDS, #ARGV, 2 do
    fields[#fields + 1] = ARGV[i]
  end
end
local found = redis.call('HMGET', item, unpack(fields))
local stored_before, version, stock, newest_token = unpack(found, 1, 4)

if stored_before then
  return 'stored' -- only the reply was lost
end
if not (version and tonumber(stock)) then
  return 'changed' -- removed or damaged, as the next read will show
end
if token ~= newest_token and not fence(item, issuer, token) then
  return 'fenced'
end
if version ~= expected or has_closed() then
  return 'changed'
end
for i = 5, #fields do
  if found[i] then
    return 'changed'
  end
end

store(notify, stock - units, unpack(ARGV, RECORDS))
return 'stored'
