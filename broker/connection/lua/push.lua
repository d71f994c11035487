-- Add an episode if the backlog has room, so that racing clients cannot overfill it.
-- Returns 1 if it was added, 0 if not, and -1 if the model is not registered.
-- KEYS: episodes, info. ARGV: the default limit, body.
local info = redis.call('HMGET', KEYS[2], 'format', 'max_episode_backlog')
if not info[1] then return -1 end
if redis.call('XLEN', KEYS[1]) >= tonumber(info[2] or ARGV[1]) then return 0 end

redis.call('XADD', KEYS[1], '*', 'body', ARGV[2])
return 1
