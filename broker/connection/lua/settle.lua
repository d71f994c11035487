-- Reply, ack and delete as one step: no request is acked without its reply, or left after it.
-- Returns the length of each stream; or nil, having done nothing, if the server is full.
-- KEYS: requests, low requests, reply keys...
-- ARGV: group; 1 to write even to a full server; for each reply key: life in ms, n, n replies;
-- for each stream: n, n ids.
if ARGV[2] == '1' then redis.call('XDEL', KEYS[1], '0-0') end  -- deleting first gets past maxmemory

-- Replies are most of the bytes, and need neither disk nor replica: a restart or a failover drops
-- their callers' connections, and those send the requests again.
if redis.set_repl then redis.set_repl(redis.REPL_NONE) end  -- fakeredis has none
local at, lengths = 3, {}
for i = 3, #KEYS do
  local life, count = ARGV[at], tonumber(ARGV[at + 1])
  -- A key of the wrong type must cost only its own caller the reply. Else the server is full.
  local length = redis.pcall('RPUSH', KEYS[i], unpack(ARGV, at + 2, at + 1 + count))
  if type(length) ~= 'number' then
    if ARGV[2] ~= '1' and type(redis.pcall('LLEN', KEYS[i])) == 'number' then return nil end
  elseif length == count or redis.call('PTTL', KEYS[i]) < tonumber(life) then
    redis.call('PEXPIRE', KEYS[i], life)
  end
  at = at + 2 + count
end
if redis.set_repl then redis.set_repl(redis.REPL_ALL) end

for stream = 1, 2 do
  local last = at + tonumber(ARGV[at])
  if last > at then
    redis.call('XACK', KEYS[stream], ARGV[1], unpack(ARGV, at + 1, last))
    redis.call('XDEL', KEYS[stream], unpack(ARGV, at + 1, last))
  end
  lengths[stream] = redis.call('XLEN', KEYS[stream])
  at = last + 1
end
return lengths
