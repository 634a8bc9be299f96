-- The token bucket: count is the tokens taken since start and extra is the
-- tokens refilled per window.

local function emptyAt(b)
  return b.count > 0 and b.start + mulDivUp(b.count, b.window, b.extra) or NEVER
end

local function advance(b, events, window)
  if now >= emptyAt(b) then
    b.start, b.count, b.extra, b.window = now, 0, events, window
    return 0
  end
  local oldEvents, oldWindow, elapsed = b.extra, b.window, now - b.start
  if elapsed >= oldWindow then
    local windows = floor(elapsed / oldWindow)
    b.start, b.count = b.start + windows * oldWindow, b.count - windows * oldEvents
    elapsed = elapsed - windows * oldWindow
  elseif elapsed < 0 then
    elapsed = 0
  end
  local refilled, part = mulDiv(elapsed, oldEvents, oldWindow)
  local used = b.count - refilled
  if events ~= 0 and (events ~= oldEvents or window ~= oldWindow) then
    b.start = now - floor(mulDiv(part, window, oldWindow) / events)
    b.count, b.extra, b.window = used, events, window
  end
  return used
end

local function fallsTo(b, target)
  return b.start + min(mulDivUp(b.count - target, b.window, b.extra), MAX_WAIT)
end

local function spend(b, cost, used, size)
  if used + cost > 2 * size then
    cost = max(2 * size - used, 0)
  end
  b.count = b.count + cost
  return used + cost, now > b.start and now or b.start
end

local function refund(b, _, cost)
  b.count = max(b.count - cost, 0)
end

return { id = TOKEN, advance = advance, fallsTo = fallsTo, emptyAt = emptyAt, spend = spend, refund = refund }
