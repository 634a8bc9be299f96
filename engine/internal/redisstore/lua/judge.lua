-- The verdict of one bucket on a charge.

-- forgive drops what a bucket without debt has in use beyond its size, and
-- returns what is left in use.
local function forgive(b, c, used)
  if not c.noDebt or used <= c.size then
    return used
  end
  b.count = b.count - (used - c.size)
  return c.size
end

-- advance brings the bucket up to now and returns what is in use. A charge that
-- keeps windows goes by its own rate.
local function advance(b, c, events, window)
  return c.keepsWindows and use(WINDOWS).advance(b, c) or b.algorithm.advance(b, events, window, c.bounds)
end

local function judgeOver(b, c, cost, used)
  local passesAt = now
  if cost > c.size or c.size == 0 then
    passesAt = c.bounds and b.endsAt or now + c.window
  elseif used + cost > c.size then
    passesAt = b.algorithm.fallsTo(b, c.size - cost)
  end
  local bans = c.ban > 0 and not c.countOnly
  if bans and b.banned == 1 and b.overUntil > now then
    c.verdict = BANNED
  elseif passesAt == now then
    return false
  elseif bans then
    c.verdict, b.banned, b.late, b.overUntil = OVER_RATE, 1, false, now + c.ban
  else
    c.verdict, b.banned, b.overUntil = OVER_RATE, 0, passesAt
  end
  c.wait = max(passesAt, b.overUntil) - now
  -- A refusal that is due to the rest of the group says nothing of the key.
  c.stands = cost == c.cost and b.overUntil - now or 0
  c.crossed, b.crossed = 1 - b.crossed, 1
  return true
end

-- judgeRate gives the charge its verdict on a cost and returns what is in use.
local function judgeRate(b, c, cost)
  if b.crossed == 1 and now >= idleAt(b) then
    b.crossed = 0
  end
  local used, size = forgive(b, c, advance(b, c, c.events, c.window)), c.size
  if (used + cost > size or size == 0 or b.overUntil > now) and judgeOver(b, c, cost, used) then
    return used
  end
  b.banned, b.overUntil = 0, NEVER
  if 2 * used <= size then
    b.crossed = 0
  end
  return used
end

-- quotaLeft returns the events that remain, and how long until there are more
-- if the charge is within its limits. A fixed window's excess remains as a negative number.
local function quotaLeft(b, c, used)
  if b.banned == 1 then
    return 0, 0
  end
  local inUse = used < c.size and used or c.size
  if c.verdict == WITHIN and (used > 0 or c.bounds) then
    return c.size - (c.bounds and used or inUse), b.algorithm.fallsTo(b, inUse - 1) - now
  end
  return c.size - (c.bounds and used or inUse), 0
end

-- refund takes back a charge, lifts a ban that it no longer justifies and
-- returns what is then in use.
local function refund(b, c)
  local algorithm, window = b.algorithm, b.window
  -- With no events a token bucket keeps its own rate, which a paced window does not store.
  local events = algorithm.id == PACED and c.events or 0
  advance(b, c, events, window)
  algorithm.refund(b, c.at, c.cost)
  if c.keepsWindows then
    use(WINDOWS).changeOthers(b, c.cost, c.at)
  end
  local used = advance(b, c, events, window)
  if used + c.cost <= c.size then
    b.banned, b.overUntil = 0, NEVER
  end
  return used
end
