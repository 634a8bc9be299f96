-- What the sliding and the paced window share: start is when the current window began,
-- count is that window's events, and extra weighs for one window only.

local function emptyAt(b)
  if b.count > 0 then
    return b.start + 2 * b.window
  end
  return b.extra > 0 and b.start + b.window or NEVER
end

local function addCount(b, cost, used)
  if b.count + cost > MAX_EVENTS then
    cost = MAX_EVENTS - b.count
  end
  b.count = b.count + cost
  return used + cost, now > b.start and now or b.start
end

local function refundCount(b, at, cost)
  if at >= b.start then
    b.count = max(b.count - cost, 0)
  elseif at >= b.start - b.window then
    b.extra = max(b.extra - cost, 0)
  end
end
