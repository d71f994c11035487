-- Say that a worker reads a shard. One that is given fields takes requests for a while from now,
-- so it closes by itself once no worker keeps it open.
-- KEYS: info. ARGV: nothing for the first shard; else life in ms, (field, value)...
local time = redis.call('TIME')

redis.call('HDEL', KEYS[1], 'read_at')  -- a script that deletes first may write at maxmemory
redis.call('HSET', KEYS[1], 'read_at', time[1], unpack(ARGV, 2))
if ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
