-- End the lease of a reader that is alive, and take back its count against the entries it holds:
-- a lost connection or a moving slot must not get them set aside as if they had killed it.
-- KEYS: requests, low requests, readers. ARGV: group, reader.
local group, reader = ARGV[1], ARGV[2]
redis.call('ZREM', KEYS[3], reader)

for stream = 1, 2 do
  for _, entry in ipairs(redis.call('XPENDING', KEYS[stream], group, '-', '+', 100000, reader)) do
    local count = math.max(entry[4] - 1, 0)
    redis.call('XCLAIM', KEYS[stream], group, reader, 0, entry[1], 'RETRYCOUNT', count, 'JUSTID')
  end
end
