-- Reply, ack and delete as one step: no request is acked without its reply, or left after it.
-- Returns the length of each stream.
-- KEYS: requests, low requests, reply keys...
-- ARGV: group; for each stream: n, n ids; for each reply key: life in ms, n, n replies.
local at, lengths = 2, {}
for stream = 1, 2 do
  local last = at + tonumber(ARGV[at])
  if last > at then  -- deleting first lets the replies through at maxmemory
    redis.call('XACK', KEYS[stream], ARGV[1], unpack(ARGV, at + 1, last))
    redis.call('XDEL', KEYS[stream], unpack(ARGV, at + 1, last))
  end
  lengths[stream] = redis.call('XLEN', KEYS[stream])
  at = last + 1
end

-- Replies are most of the bytes, and need neither disk nor replica: a restart or a failover drops
-- their callers' connections, and those send the requests again.
if redis.set_repl then redis.set_repl(redis.REPL_NONE) end  -- fakeredis has none
for i = 3, #KEYS do
  local life, count = ARGV[at], tonumber(ARGV[at + 1])
  -- A key of the wrong type must cost only its own caller the reply.
  local length = redis.pcall('RPUSH', KEYS[i], unpack(ARGV, at + 2, at + 1 + count))
  if length == count or (type(length) == 'number' and redis.call('PTTL', KEYS[i]) < tonumber(life)) then
    redis.call('PEXPIRE', KEYS[i], life)
  end
  at = at + 2 + count
end
return lengths
