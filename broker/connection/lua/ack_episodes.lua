-- Delete episodes that were stored, or one that was refused, if the caller still holds the lease:
-- a trainer that was replaced must not take episodes away from its successor.
-- KEYS: episodes, lease, dead letters, reports. ARGV: token, group, letter or '', cap, ids...
if redis.call('GET', KEYS[2]) ~= ARGV[1] then return 0 end

-- Only what is pending is deleted: after a failover, an id that was read from the old primary may
-- be that of another episode, which nobody has read.
local deleted = 0
for i = 5, #ARGV do
  if redis.call('XACK', KEYS[1], ARGV[2], ARGV[i]) == 1 then
    deleted = deleted + redis.call('XDEL', KEYS[1], ARGV[i])
  end
end
if ARGV[3] ~= '' and deleted > 0 then
  redis.call('LPUSH', KEYS[3], ARGV[3])
  redis.call('LTRIM', KEYS[3], 0, tonumber(ARGV[4]) - 1)
  redis.call('HINCRBY', KEYS[4], 'refused', 1)
end
return 1
