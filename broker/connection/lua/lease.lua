-- Take, renew or release the trainer's lease. Only its holder can do the last two, so a trainer
-- that wakes from a freeze cannot take it back from its successor.
-- KEYS: lease. ARGV: token, 'take' | 'renew' | 'release', life in ms.
local holder = redis.call('GET', KEYS[1])
if holder ~= ARGV[1] and (holder or ARGV[2] ~= 'take') then return 0 end

redis.call('DEL', KEYS[1])  -- a script that deletes first may write at maxmemory
if ARGV[2] ~= 'release' then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[3]) end
return 1
