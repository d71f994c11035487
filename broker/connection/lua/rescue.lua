-- Claim what readers without a lease hold, and forget those that hold nothing.
-- An entry that has outlived two readers may be what killed them. It is handed out alone, so that
-- a third death is charged to it and not to its batch-mates.
-- Returns {priority, id, fields, deliveries} for each entry claimed.
-- KEYS: requests, low requests, readers. ARGV: group, claimant, the most to claim.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local group, claimant, most = ARGV[1], ARGV[2], tonumber(ARGV[3])
local claimed = {}

local function claim(stream, id, deliveries)
  local entry = redis.call('XCLAIM', KEYS[stream], group, claimant, 0, id)[1]
  if entry and entry[2] then
    claimed[#claimed + 1] = {stream - 1, id, entry[2], deliveries + 1}
  else
    redis.call('XACK', KEYS[stream], group, id)  -- it was deleted
  end
end

for stream = 1, 2 do
  for _, consumer in ipairs(redis.call('XINFO', 'CONSUMERS', KEYS[stream], group)) do
    local name = consumer[2]
    if name ~= claimant and tonumber(redis.call('ZSCORE', KEYS[3], name) or 0) < now then
      local held = redis.call('XPENDING', KEYS[stream], group, '-', '+', math.max(most, 1), name)
      if #held == 0 then redis.call('XGROUP', 'DELCONSUMER', KEYS[stream], group, name) end
      for _, entry in ipairs(held) do
        local suspect = entry[4] >= 2
        if #claimed >= most or (suspect and #claimed > 0) then return claimed end
        claim(stream, entry[1], entry[4])
        if suspect then return claimed end
      end
    end
  end
end
return claimed
