-- Add requests while the backlog has room, so that racing clients cannot overfill it. Of several
-- shards, each has its share of the limit.
-- Returns how many were added, or -1 if the model is not registered or the shard is closed; and
-- the model's shards, if it has several.
-- KEYS: stream, info. ARGV: the default limit, bodies...
local info = redis.call('HMGET', KEYS[2], 'format', 'share', 'max_backlog', 'shards')
if not info[1] then return {-1, ''} end

local room = tonumber(info[2] or info[3] or ARGV[1]) - redis.call('XLEN', KEYS[1])
local added = math.max(0, math.min(room, #ARGV - 1))
for i = 1, added do redis.call('XADD', KEYS[1], '*', 'body', ARGV[1 + i]) end
return {added, info[4] or ''}
