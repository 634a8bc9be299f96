-- The fixed window: a count is the events from start on, and is kept for window.
-- fixed.go in package limit says which period it belongs to.
local fixedWindow = {}

-- The server has no time zones, so a charge brings the boundaries of the period by
-- its node's clock and of the one before and after it, and then the window. It has
-- those of its rate, and then those of its limiter's own window.
local BOUNDS, OWN_WINDOW = '<dddddddddd', 5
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

-- countOf returns the count of a period, if any, and keeps it until the period ends.
local function countOf(counts, from, to)
  local largest
  local slack = to - from >= SHORTEST_DAY and min(floor((to - from) / 2), ZONES_APART) or 0
  for _, count in ipairs(counts) do
    local moved = math.abs(count.start + count.window - to)
    local within = count.start >= from or from - count.start <= slack and 0 < moved and moved <= slack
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

local function setFixed(b, counts)
  local first = table.remove(counts, 1) or { start = 0, window = 0, count = 0 }
  b.start, b.window, b.count, b.others = first.start, first.window, first.count, counts
end

function fixedWindow.emptyAt(b)
  return b.count > 0 and b.start + b.window or NEVER
end

-- advance leaves in the bucket the time and the bounds that the other functions need.
function fixedWindow.advance(b, _, _, bounds)
  local counts = liveCounts(b)
  b.at, b.bounds = now, bounds
  for _, count in ipairs(counts) do
    b.at = max(b.at, count.start)
  end
  local from, to = periodAt(b.at, bounds, 0)
  local count = countOf(counts, from, to)
  b.endsAt = to
  setFixed(b, counts)
  return count and count.count or 0
end

function fixedWindow.fallsTo(b)
  return b.endsAt
end

function fixedWindow.spend(b, cost)
  local counts = liveCounts(b)
  for offset = OWN_WINDOW, 0, -OWN_WINDOW do
    local from, to = periodAt(b.at, b.bounds, offset)
    if not countOf(counts, from, to) then
      local soonest = 1
      for i, count in ipairs(counts) do
        soonest = count.start + count.window < counts[soonest].start + counts[soonest].window and i or soonest
      end
      if #counts >= MOST_WINDOWS then
        table.remove(counts, soonest)
      end
      counts[#counts + 1] = { start = b.at, window = to - b.at, count = 0, extra = 0 }
    end
  end
  for _, count in ipairs(counts) do
    count.count = min(count.count + cost, MAX_FIXED_COUNT)
  end
  local count = countOf(counts, periodAt(b.at, b.bounds, 0))
  setFixed(b, counts)
  return count and count.count or 0, b.at
end

function fixedWindow.refund(b, at, cost)
  local counts = liveCounts(b)
  for _, count in ipairs(counts) do
    if at >= count.start then
      count.count = max(count.count - cost, 0)
    end
  end
  setFixed(b, counts)
end
