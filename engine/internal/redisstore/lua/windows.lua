-- A key's counts in several windows, as windows.go in package limit has them. The
-- others follow the bucket in its value.

local function readOthers(b, length)
  local others = {}
  for position = BUCKET_BYTES + 1, length, OTHER_BYTES do
    local start, window, count, extra, late = unpackAt(OTHER, b.stored, position)
    if b.algorithm.id == FIXED then
      count, extra = count + extra * HIGH_BITS, 0
    end
    others[#others + 1] = { start = start, window = window, count = count, extra = extra, late = late == 1 }
  end
  return others
end

local function packOthers(b)
  local value = ''
  for _, other in ipairs(b.others) do
    local count, extra = other.count, other.extra
    if b.algorithm.id == FIXED then
      count, extra = count % HIGH_BITS, floor(count / HIGH_BITS)
    end
    value = value .. pack(OTHER, other.start, other.window, count, extra, other.late and 1 or 0)
  end
  return value
end

-- liveCounts returns the counts that still weigh, a copy of the bucket's own first.
local function liveCounts(b)
  local counts = {}
  if now < b.algorithm.emptyAt(b) then
    counts[1] = { start = b.start, window = b.window, count = b.count, extra = b.extra, late = b.late }
  end
  for _, other in ipairs(b.others or {}) do
    counts[#counts + 1] = now < b.algorithm.emptyAt(other) and other or nil
  end
  return counts
end

local function switchWindow(b, window)
  local counts, chosen, found = liveCounts(b), nil, nil
  table.sort(counts, function(x, y) return x.window < y.window end)
  for i, count in ipairs(counts) do
    if count.window <= window then
      chosen, found = count, count.window == window and i
    end
  end
  local first = counts[1]
  if found then
    table.remove(counts, found)
  elseif not chosen and first and now - first.start < window then
    chosen = { start = first.start, window = first.window, count = first.count, extra = b.algorithm.id == TOKEN and first.extra or 0 }
  end
  if #counts >= MOST_WINDOWS then
    table.remove(counts, 1)
  end
  chosen = chosen or { start = 0, window = 0, count = 0, extra = 0 }
  b.start, b.window, b.count, b.extra = chosen.start, chosen.window, chosen.count, chosen.extra
  b.late, b.others = chosen.late and b.banned == 0, counts
end

-- advanceKeeping is advance for a charge that keeps windows.
local function advanceKeeping(b, c)
  if b.algorithm.id == LOG then
    local log = b.algorithm
    if log.advance(b, 0, b.window) == 0 then
      b.extra, b.window = 0, 0
    end
    b.extra, b.window, b.judgedBy = max(b.extra, c.size), max(b.window, c.window), c.window
    return log.since(b, now - c.window + 1)
  end
  local isToken = b.algorithm.id == TOKEN
  if (b.window ~= c.window or isToken and b.extra == 0) and (not isToken or c.events > 0) then
    switchWindow(b, c.window)
  end
  return b.algorithm.advance(b, c.events, c.window)
end

-- changeOthers spends a cost in the other windows or, given the time it was spent at, refunds it.
local function changeOthers(b, cost, at)
  local algorithm, live = b.algorithm, {}
  for _, other in ipairs(b.others or {}) do
    if now < algorithm.emptyAt(other) then
      local used = algorithm.advance(other, algorithm.id == PACED and MAX_EVENTS or 0, other.window)
      if not at then
        use(algorithm.id == TOKEN and TOKEN or WINDOW).spend(other, cost, used, other.extra)
      elseif algorithm.id ~= TOKEN or other.window > b.window or at >= other.start then
        algorithm.refund(other, at, cost)
      end
      live[#live + 1] = other
    end
  end
  b.others = live
end

-- spendKeeping is spend for a charge that keeps windows.
local function spendKeeping(b, c, used)
  if b.algorithm.id == LOG then
    local _, at = b.algorithm.spend(b, c.cost, used, b.extra)
    return advanceKeeping(b, c), at
  end
  changeOthers(b, c.cost)
  return b.algorithm.spend(b, c.cost, used, c.size)
end

return { readOthers = readOthers, packOthers = packOthers, advance = advanceKeeping, changeOthers = changeOthers, spend = spendKeeping }
