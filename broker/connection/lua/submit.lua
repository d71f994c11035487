-- Add requests or episodes while the backlog has room, so that racing clients cannot overfill it.
-- Returns how many were added, or -1 if the model is not registered.
-- KEYS: stream, info. ARGV: the limit's field, its default, bodies...
local info = redis.call('HMGET', KEYS[2], 'format', ARGV[1])
if not info[1] then return -1 end

local room = tonumber(info[2] or ARGV[2]) - redis.call('XLEN', KEYS[1])
local added = math.max(0, math.min(room, #ARGV - 2))
for i = 1, added do redis.call('XADD', KEYS[1], '*', 'body', ARGV[2 + i]) end
return added
