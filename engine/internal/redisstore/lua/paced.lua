-- The paced window: a fixed window and a token bucket at once. paced.go in
-- package limit says what count, extra and late are.

-- inUse lets the bucket lack no more than all of its tokens, and returns what is in use.
local function inUse(b)
  local events, count, refilled = b.events, b.count, now > b.start and mulDiv(now - b.start, b.events, b.window) or 0
  local most = refilled
  if not b.late then
    most = count < events and refilled + events - count or refilled
    most = most < events and most or events
  end
  if b.extra > most then
    b.extra = most
  end
  return b.extra > refilled and count + b.extra - refilled or count
end

local function taken(b)
  local events = b.events
  return (b.extra < events and b.extra or events) + (b.count < events and b.count or events)
end

local function advance(b, events, window)
  b.events = events
  if now < emptyAt(b) then
    local old = b.window
    if now - b.start >= old then
      b.start, b.count, b.extra, b.late = b.start + old, 0, max(taken(b) - events, 0), false
    end
    if window ~= old then
      b.start, b.window = now - mulDiv(max(now - b.start, 0), window, old), window
    end
    local used = inUse(b)
    if used > 0 then
      return used
    end
  end
  b.start, b.count, b.extra, b.late, b.window = now, 0, 0, false, window
  return 0
end

local function fallsTo(b, target)
  local tokens = taken(b) - target
  if b.count > target and tokens <= b.events then
    return b.start + b.window
  end
  return b.start + mulDivUp(tokens, b.window, b.events)
end

local function spend(b, cost, used)
  local lost = now > b.start and mulDivUp(now - b.start, b.events, b.window) - b.count or 0
  if lost > b.extra then
    b.extra, b.late = lost, b.banned == 0
  end
  local _, at = addCount(b, cost, used)
  return inUse(b), at
end

local function refund(b, at, cost)
  if at >= b.start or not b.late then
    refundCount(b, at, cost)
  end
end

return { id = PACED, advance = advance, fallsTo = fallsTo, emptyAt = emptyAt, spend = spend, refund = refund }
