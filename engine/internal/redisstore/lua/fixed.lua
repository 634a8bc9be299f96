-- The fixed window: a count is the events from start on, and is kept for window.
-- fixed.go in package limit says which period it belongs to.

-- The server has no time zones, so a charge brings the BOUNDS of the period by
-- its node's clock and of the one before and after it, and then the window. It has
-- those of its rate, and then those of its limiter's own window.
local OWN_WINDOW = 5
local SHORTEST_DAY, ZONES_APART = 23 * 3600e6, 26 * 3600e6

local function periodAt(at, bounds, offset)
  for i = offset + 1, offset + 3 do
    if bounds[i] <= at and at < bounds[i + 1] then
      return bounds[i], bounds[i + 1]
    end
  end
  -- The clocks are more than a period apart, so periods are short and alike.
  local window = bounds[offset + 5]
  local start = at - (at - bounds[offset + 1]) % window
  return start, start + window
end

local function emptyAt(b)
  return b.count > 0 and b.start + b.window or NEVER
end

-- A bucket's counts are numbered from 0, which is the bucket itself. lastOf is -1 if it has none.
local function lastOf(b)
  return b.window == 0 and -1 or b.others and #b.others or 0
end

local function drop(b, index)
  local dropped = b.others and table.remove(b.others, max(index, 1))
  if index == 0 and dropped then
    b.start, b.window, b.count = dropped.start, dropped.window, dropped.count
  elseif index == 0 then
    b.start, b.window, b.count = 0, 0, 0
  end
end

-- countOf returns the count of a period, if any, and keeps it until the period ends.
local function countOf(b, from, to)
  -- Most buckets have one count, which was made for this period.
  if not b.others and b.start >= from and b.start + b.window == to and b.window > 0 then
    return b
  end
  local largest
  local slack = to - from >= SHORTEST_DAY and min(floor((to - from) / 2), ZONES_APART) or 0
  for i = 0, lastOf(b) do
    local count = i == 0 and b or b.others[i]
    local moved = count.start + count.window - to
    local within = count.start >= from or from - count.start <= slack and moved ~= 0 and -slack <= moved and moved <= slack
    if within and (not largest or count.count > largest.count) then
      largest = count
    end
  end
  if largest then
    to = max(largest.start + largest.window, to)
    largest.start = max(largest.start, from)
    largest.window = to - largest.start
  end
  return largest
end

-- advance drops the counts that no longer weigh. It comes before the other functions,
-- and leaves in the bucket the time and the bounds that they need.
local function advance(b, _, _, bounds)
  b.at, b.bounds = now, bounds
  for i = b.others and #b.others or 0, 0, -1 do
    local count = i == 0 and b or b.others[i]
    if now >= emptyAt(count) then
      drop(b, i)
    elseif count.start > b.at then
      b.at = count.start
    end
  end
  local from, to = periodAt(b.at, bounds, 0)
  local count = countOf(b, from, to)
  b.endsAt = to
  return count and count.count or 0
end

local function fallsTo(b)
  return b.endsAt
end

-- open adds an empty count, if need be in place of the one that ends first.
local function open(b, to)
  if lastOf(b) < 0 then
    b.start, b.window = b.at, to - b.at
    return
  end
  b.others = b.others or {}
  if #b.others + 1 >= MOST_WINDOWS then
    local soonest, endsAt = 0, b.start + b.window
    for i, count in ipairs(b.others) do
      if count.start + count.window < endsAt then
        soonest, endsAt = i, count.start + count.window
      end
    end
    drop(b, soonest)
  end
  table.insert(b.others, { start = b.at, window = to - b.at, count = 0, extra = 0 })
end

local function spend(b, cost)
  local from, to = periodAt(b.at, b.bounds, 0)
  local ownFrom, ownTo = periodAt(b.at, b.bounds, OWN_WINDOW)
  if (ownFrom ~= from or ownTo ~= to) and not countOf(b, ownFrom, ownTo) then
    open(b, ownTo)
  end
  if not countOf(b, from, to) then
    open(b, to)
  end
  for i = 0, b.others and #b.others or 0 do
    local count = i == 0 and b or b.others[i]
    count.count = count.count + cost < MAX_FIXED_COUNT and count.count + cost or MAX_FIXED_COUNT
  end
  local count = b.others and countOf(b, from, to) or b
  return count.count, b.at
end

local function refund(b, at, cost)
  for i = 0, lastOf(b) do
    local count = i == 0 and b or b.others[i]
    if at >= count.start then
      count.count = max(count.count - cost, 0)
    end
  end
end

return { id = FIXED, advance = advance, fallsTo = fallsTo, emptyAt = emptyAt, spend = spend, refund = refund }
