-- Replace the catalog, with its weights and its summary, unless it changed since it was read.
-- So two publishers never take one number, a version is visible only once it is whole, and a
-- trainer that froze past its lease publishes nothing.
-- KEYS: catalog, info, trainer's lease, weights to drop..., (upload, its final key)...
-- ARGV: old text, new text, lease token or '', bump channel, number to drop, (field, value)...
local first_move = 4 + tonumber(ARGV[5])

local outcome = 'done'
if ARGV[3] ~= '' and redis.call('GET', KEYS[3]) ~= ARGV[3] then
  outcome = 'fenced'
elseif (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then
  outcome = 'stale'
end
for i = first_move, #KEYS, 2 do
  if outcome == 'done' and redis.call('EXISTS', KEYS[i]) == 0 then outcome = 'stale' end
end
if outcome ~= 'done' then
  for i = first_move, #KEYS, 2 do redis.call('DEL', KEYS[i]) end
  return outcome
end

for i = 4, first_move - 1 do redis.call('UNLINK', KEYS[i]) end
redis.call('SET', KEYS[1], ARGV[2])
for i = first_move, #KEYS, 2 do
  redis.call('RENAME', KEYS[i], KEYS[i + 1])
  redis.call('PERSIST', KEYS[i + 1])
end
redis.call('HSET', KEYS[2], unpack(ARGV, 6))
redis.pcall('PUBLISH', ARGV[4], '')  -- only a hint, so an ACL may forbid it
return outcome
