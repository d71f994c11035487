-- Give each stream its group, starting at 0 so that what came before any reader is read too.
-- KEYS: streams. ARGV: group.
for _, stream in ipairs(KEYS) do
  redis.call('XDEL', stream, '0-0')  -- no entry has this id; deleting first gets past maxmemory
  local made = redis.pcall('XGROUP', 'CREATE', stream, ARGV[1], '0', 'MKSTREAM')
  if type(made) == 'table' and made.err and not string.find(tostring(made.err), 'BUSYGROUP') then
    return made
  end
end
