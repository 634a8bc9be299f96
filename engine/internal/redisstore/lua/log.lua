-- The exact log is one list, so that eviction takes all of it or none. Element
-- 0 is the bucket and elements 1 to count are records, oldest first: a time
-- and the running total of events up to it. Records before head no longer
-- count, and start is the running total up to them.
--
-- b.records has the elements that this run has read or written, each at its index plus one.

-- record returns a record's time and total. A decision asks for the same one several times.
local lastRecord, lastAt, lastTotal
local function record(b, index)
  local stored = b.records[index + 1]
  if not stored then
    stored = call('LINDEX', b.key, index == b.count and '-1' or index)
    b.records[index + 1] = stored
  end
  if stored ~= lastRecord then
    lastRecord, lastAt, lastTotal = stored, unpackAt(RECORD, stored)
  end
  return lastAt, lastTotal
end

-- firstReaching returns the first live record that has at least this time and total,
-- or count+1. It gallops, as the answer is mostly among the oldest.
local function firstReaching(b, leastAt, leastTotal)
  local low, high, stride = b.head, b.count + 1, 1
  while low < high do
    local index = stride > 0 and low + stride - 1 or high
    if index >= high then
      index, stride = floor((low + high) / 2), 0
    end
    local at, total = record(b, index)
    if at < leastAt or total < leastTotal then
      low, stride = index + 1, stride * 2
    else
      high, stride = index, 0
    end
  end
  return low
end

-- newest returns the time and total of the last live record, if there is one.
local function newest(b)
  if b.head > b.count then
    return NEVER, b.start
  elseif not b.newestAt then
    b.newestAt, b.newestTotal = record(b, b.count)
  end
  return b.newestAt, b.newestTotal
end

local function emptyAt(b)
  return (b.head <= b.count and b.newestAt or newest(b)) + b.window
end

local function advance(b, _, window)
  local first = firstReaching(b, now - (b.window < window and b.window or window) + 1, 0)
  if first > b.head then
    b.start, b.head = select(2, record(b, first - 1)), first
  end
  b.window = window
  local _, total = newest(b)
  return total - b.start
end

-- since returns the events from a time on.
local function since(b, at)
  local first, _, total = firstReaching(b, at, 0), newest(b)
  return total - (first > b.head and select(2, record(b, first - 1)) or b.start)
end

local function fallsTo(b, target)
  local _, total = newest(b)
  return record(b, firstReaching(b, NEVER, total - target)) + (b.judgedBy or b.window)
end

-- spend leaves the record of a new log for write, which then needs one command less.
local function spend(b, cost, _, size)
  local at, total = newest(b)
  local isNew = at < now
  at, total = isNew and now or at, total + cost
  local stored = pack(RECORD, at, total)
  if not b.stored then
    b.count = 1
  elseif isNew then
    b.count = call('RPUSH', b.key, stored) - 1
  else
    call('LSET', b.key, '-1', stored)
  end
  -- The empty string differs from any bucket, so the expiry is set anew.
  b.records[b.count + 1], b.newestAt, b.newestTotal, b.stored = stored, at, total, b.stored and ''
  if total - size > b.start then
    b.start = total - size
    b.head = firstReaching(b, NEVER, b.start + 1)
  end
  return total - b.start, at
end

local function refund(b, at, cost)
  -- refundAt takes events out of one record, and returns how many.
  local function refundAt(index, most)
    local _, through = record(b, index)
    local own = through - (index > b.head and select(2, record(b, index - 1)) or b.start)
    local taken = min(most, own)
    local tail = call('LRANGE', b.key, taken == own and index + 1 or index, -1)
    for i = 1, #tail do
      local recordedAt, total = unpackAt(RECORD, tail[i])
      tail[i] = pack(RECORD, recordedAt, total - taken)
    end
    call('LTRIM', b.key, 0, index - 1)
    -- Lua's stack takes only so many arguments.
    for i = 1, #tail, 1000 do
      call('RPUSH', b.key, unpack(tail, i, min(i + 999, #tail)))
    end
    b.count, b.records, b.newestAt, b.stored = index - 1 + #tail, {}, false, ''
    return taken
  end

  local index = firstReaching(b, at, 0)
  if index <= b.count and record(b, index) == at then
    refundAt(index, cost)
  elseif b.born and string.byte(b.notes) == 0 and at > now - b.window then
    -- A log that was put back from a copy has other times. Notes begin with 0 unless it was reset.
    while cost > 0 and b.head <= b.count do
      cost = cost - refundAt(b.count, cost)
    end
  end
end

-- write puts the bucket over the last record that no longer counts, and cuts off all before it.
local function write(b, key, value, life)
  if b.stored and b.head > 1 then
    local index = string.format('%d', b.head - 1)
    call('LSET', key, index, value)
    call('LTRIM', key, index, '-1')
  elseif b.stored then
    call('LSET', key, '0', value)
  elseif b.head <= b.count then
    call('RPUSH', key, value, b.records[2])
  else
    call('RPUSH', key, value)
  end
  call('PEXPIRE', key, life)
end

return { id = LOG, advance = advance, fallsTo = fallsTo, emptyAt = emptyAt, spend = spend, refund = refund, write = write, since = since }
