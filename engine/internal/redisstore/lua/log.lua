-- The exact log is one list, so that eviction takes all of it or none. Element
-- 0 is the bucket and elements 1 to count are records, oldest first: a time
-- and the running total of events up to it. Records before head no longer
-- count, and start is the running total up to them.
local slidingLog = {}

-- These index a RECORD.
local AT, TOTAL = 1, 2

local function record(b, index)
  local found = b.records[index]
  if not found then
    found = { unpackAt(RECORD, call('LINDEX', b.key, index)) }
    b.records[index] = found
  end
  return found
end

-- firstReaching returns the first live record whose field is at least value,
-- or count+1. It gallops, as the answer is mostly among the oldest.
local function firstReaching(b, field, value)
  local low, high, stride = b.head, b.head, 1
  while high <= b.count and record(b, high)[field] < value do
    low, high, stride = high + 1, high + stride, stride * 2
  end
  high = min(high, b.count + 1)
  while low < high do
    local middle = floor((low + high) / 2)
    if record(b, middle)[field] < value then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

local function newest(b)
  return b.head <= b.count and record(b, b.count)
end

local function logged(b)
  local last = newest(b)
  return last and last[TOTAL] - b.start or 0
end

function slidingLog.emptyAt(b)
  local last = newest(b)
  return last and last[AT] + b.window or NEVER
end

function slidingLog.advance(b, _, window)
  local first = firstReaching(b, AT, now - min(b.window, window) + 1)
  if first > b.head then
    b.start, b.head = record(b, first - 1)[TOTAL], first
  end
  b.window = window
  return logged(b)
end

function slidingLog.fallsTo(b, target)
  return record(b, firstReaching(b, TOTAL, newest(b)[TOTAL] - target))[AT] + (b.judgedBy or b.window)
end

function slidingLog.spend(b, cost, _, size)
  local at, total, last = now, b.start + logged(b) + cost, newest(b)
  if last and last[AT] >= now then
    at = last[AT]
    call('LSET', b.key, b.count, pack(RECORD, at, total))
  elseif b.stored then
    b.count = call('RPUSH', b.key, pack(RECORD, at, total)) - 1
  else
    call('RPUSH', b.key, '', pack(RECORD, at, total))
    b.count = 1
  end
  -- The empty string differs from any bucket, so the expiry is set anew.
  b.records[b.count], b.stored = { at, total }, ''
  if total - size > b.start then
    b.start = total - size
    b.head = firstReaching(b, TOTAL, b.start + 1)
  end
  return logged(b), at
end

-- refundAt takes a cost out of one record, and returns how much that had of it.
local function refundAt(b, index, cost)
  local before = index > b.head and record(b, index - 1)[TOTAL] or b.start
  local own = record(b, index)[TOTAL] - before
  cost = min(cost, own)
  local tail = call('LRANGE', b.key, cost == own and index + 1 or index, -1)
  for i = 1, #tail do
    local recordedAt, total = unpackAt(RECORD, tail[i])
    tail[i] = pack(RECORD, recordedAt, total - cost)
  end
  call('LTRIM', b.key, 0, index - 1)
  -- Lua's stack takes only so many arguments.
  for i = 1, #tail, 1000 do
    call('RPUSH', b.key, unpack(tail, i, min(i + 999, #tail)))
  end
  b.count, b.records, b.stored = index - 1 + #tail, {}, ''
  return cost
end

function slidingLog.refund(b, at, cost)
  local index = firstReaching(b, AT, at)
  if index <= b.count and record(b, index)[AT] == at then
    refundAt(b, index, cost)
  elseif b.born and string.byte(b.notes) == 0 and at > now - b.window then
    -- A log that was put back from a copy has other times. Notes begin with 0 unless it was reset.
    while cost > 0 and newest(b) do
      cost = cost - refundAt(b, b.count, cost)
    end
  end
end

-- storeLog writes the bucket over the last record that no longer counts, and
-- cuts off all before it.
local function storeLog(b, value, life)
  if not b.stored then
    call('RPUSH', b.key, value)
  else
    call('LSET', b.key, b.head - 1, value)
    if b.head > 1 then
      call('LTRIM', b.key, b.head - 1, -1)
    end
  end
  call('PEXPIRE', b.key, life)
end
