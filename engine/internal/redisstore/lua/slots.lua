-- A key's events in flight: a sorted set of leases, scored by when each
-- lapses. The member CROSSED, scored 0, marks a key that has gone over.
local CROSSED = 'crossed'

local function loadSlots(key)
  local held = call('ZCOUNT', key, clock, '+inf')
  return { key = key, held = held, wanted = 0, crossed = held > 0 and call('ZSCORE', key, CROSSED) }
end

local function judgeSlot(s, c, dryRun)
  local wanted = s.wanted
  s.wanted = wanted + 1
  if c.verdict ~= WITHIN then
    return
  end
  if s.held + wanted >= c.concurrent then
    c.verdict, c.wait, c.crossed = OVER_CONCURRENCY, SHORT_WAIT, s.crossed and 0 or 1
    if not s.crossed and s.held > 0 and not dryRun then
      call('ZADD', s.key, '0', CROSSED)
    end
    s.crossed = true
  elseif s.crossed and 2 * s.held <= c.concurrent then
    if not dryRun then
      call('ZREM', s.key, CROSSED)
    end
    s.crossed = false
  end
end

local function lease(key, id)
  call('ZADD', key, clock + leaseLife, id)
  call('PEXPIRE', key, floor(leaseLife / 1000))
end

-- hold takes a slot, and clears away the leases of nodes that have died.
local function hold(s, id)
  lease(s.key, id)
  call('ZREMRANGEBYSCORE', s.key, s.held > 0 and '1' or '0', clock - 1)
end

return { load = loadSlots, judge = judgeSlot, lease = lease, hold = hold }
