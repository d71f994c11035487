-- Delete a shard's streams once it has closed and they are empty, as one step: a request either
-- came before and is still answered, or finds nothing to join and is sent elsewhere.
-- Until then, its clients are told where to go. Returns 1 if it is gone.
-- KEYS: info, requests, low requests, readers. ARGV: the model's shards.
if redis.call('HDEL', KEYS[1], 'shards') == 1 then  -- deleting first gets past maxmemory
  redis.call('HSET', KEYS[1], 'shards', ARGV[1])
  return 0
end
if redis.call('XLEN', KEYS[2]) + redis.call('XLEN', KEYS[3]) > 0 then return 0 end

redis.call('DEL', unpack(KEYS))
return 1
