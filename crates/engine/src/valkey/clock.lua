#!lua
-- The line above makes Valkey refuse the whole script when it is out of memory or a replica, so a
-- refused script has changed nothing.

-- A key outlives its usage by this many milliseconds.
local LINGER_MS = 1000

-- The store's time in microseconds. Some managed stores refuse TIME in a script; there the expiry that
-- a scratch key is given shows the same clock, to the millisecond.
local now
local time = redis.pcall('TIME')
if time.err then
  redis.call('SET', KEYS[1], '', 'PX', LINGER_MS)
  now = (redis.call('PEXPIRETIME', KEYS[1]) - LINGER_MS) * 1000
else
  now = time[1] * 1000000 + time[2]
end
