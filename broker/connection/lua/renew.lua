-- Extend a reader's lease. It covers whatever the reader holds and claims nothing, so a reader that
-- wakes from a freeze takes nothing back from its rescuer. Returns the time, and how many read.
-- KEYS: readers. ARGV: reader, life in ms.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Deleting first lets the rest through at maxmemory.
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%.0f', now))
redis.call('ZADD', KEYS[1], string.format('%.0f', now + ARGV[2]), ARGV[1])
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[2]) then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return {time[1], time[2], redis.call('ZCARD', KEYS[1])}
