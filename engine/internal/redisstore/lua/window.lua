-- An algorithm is a table of its id and of functions on a bucket b:
--
--   advance(b, events, window)  moves to now, adopts the rate, returns what is in use
--   fallsTo(b, target)          when what is in use, now above target, first reaches it
--   emptyAt(b)                  when nothing counted weighs any more
--   spend(b, cost, used, size)  returns what is then in use, and the receipt's time
--   refund(b, at, cost)

-- The sliding window: start is when the current window began, count is that
-- window's events and extra is the previous window's.

local function advance(b, _, window)
  if now >= emptyAt(b) then
    b.start, b.count, b.extra, b.window = now, 0, 0, window
    return 0
  end
  local old, elapsed = b.window, now - b.start
  if elapsed >= old then
    b.start, b.count, b.extra, elapsed = b.start + old, 0, b.count, elapsed - old
  elseif elapsed < 0 then
    elapsed = 0
  end
  if window ~= old then
    elapsed = mulDiv(elapsed, window, old)
    b.start, b.window = now - elapsed, window
  end
  if b.extra == 0 then
    return b.count
  end
  return b.count + mulDivUp(b.extra, window - elapsed, window)
end

local function fallsTo(b, target)
  local window, count = b.window, b.count
  if count <= target then
    return b.start + window - mulDiv(target - count, window, b.extra)
  end
  return b.start + 2 * window - mulDiv(target, window, count)
end

return { id = WINDOW, advance = advance, fallsTo = fallsTo, emptyAt = emptyAt, spend = addCount, refund = refundCount }
