-- Record that a process is alive until some time on Redis's clock, and forget a few dead ones.
-- KEYS: members. ARGV: id, document, life in ms.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

redis.call('HDEL', KEYS[1], ARGV[1])  -- a script that deletes first may write at maxmemory
redis.call('HSET', KEYS[1], ARGV[1], string.format('%.0f ', now + ARGV[3]) .. ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[3])
for _, id in ipairs(redis.call('HRANDFIELD', KEYS[1], 3)) do
  local ends = tonumber(string.match(redis.call('HGET', KEYS[1], id), '^%d+')) or 0
  if ends < now then redis.call('HDEL', KEYS[1], id) end
end
