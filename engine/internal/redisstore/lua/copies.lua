-- Buckets that nodes keep copies of, and requests that count only once. Nodes work out
-- how a copy is merged, in merge.go of package limit. guard.go has the formats.

-- A server that was frozen finds events that were long since judged without it.
local TOO_LATE = 'LATE the request reached the server after its timeout'
-- A guard says whether the request has a receipt and wants all of each bucket, and how
-- many copies it has. A COPY is a key's index, its algorithm and the copy's stamp.
local GUARD, COPY = '<BBI2', '<I2Bdd'
-- A STATE is the time, the stamp, and how many counts, events and bytes of notes follow.
local STATE, COUNT, ONE_COUNT = '<dddddd', '<ddddd', '<ddddddddddd'
-- RECEIPT_LIFE is twice settleWithin in settle.go. A reset of a key that the server has
-- lost is kept for as long as the longest window.
local RECEIPT_LIFE, RESET_LIFE = '7200000', 32 * 86400e6

local function packCount(c, count)
  return pack(COUNT, c.start, c.window, count, c.extra, c.late and 1 or 0)
end

-- stateOf describes a bucket. Unless it is asked for whole, a log has only its sum.
local function stateOf(b, whole)
  if b.born and not b.records and not (b.others and b.others[1]) then
    return pack(ONE_COUNT, now, b.born, b.edits, 1, 0, #b.notes, b.start, b.window, b.count, b.extra, b.late and 1 or 0) .. b.notes
  end
  local parts, events = { '', packCount(b, b.count) }, 0
  if b.records then
    slidingLog.advance(b, 0, b.window)
    parts[2] = packCount({ start = 0, window = b.window, extra = b.extra }, whole and 0 or logged(b))
    local before = b.start
    for _, stored in ipairs(whole and b.stored and call('LRANGE', b.key, b.head, -1) or {}) do
      local at, total = unpackAt(RECORD, stored)
      parts[#parts + 1], before, events = pack(RECORD, at, total - before), total, events + 1
    end
  end
  for _, other in ipairs(b.others or {}) do
    parts[#parts + 1] = packCount(other, other.count)
  end
  local notes = b.born and b.notes or ''
  parts[1] = pack(STATE, now, b.born or 0, b.born and b.edits or 0, #parts - 1 - events, events, #notes)
  return table.concat(parts) .. notes
end

-- guarded runs an operation unless a bucket is behind the node's copy of it, or the
-- receipt shows that it has run. The reply has its length first, and each bucket's state last.
local function guarded(operation, request, key, keys, judges)
  local hasReceipt, whole, count, position = unpackAt(GUARD, request)
  if judges and hasReceipt == 0 and clock > deadline then
    error(TOO_LATE, 0)
  end
  local receipt = hasReceipt == 1 and KEYS[key + keys - 1]
  local done, buckets = receipt and call('GET', receipt), {}
  copied = count > 0 and {} or nil
  for i = 1, count do
    local index, algorithm, born, edits
    index, algorithm, born, edits, position = unpackAt(COPY, request, position)
    local b = loadBucket(KEYS[key + index], algorithms[algorithm])
    if born ~= 0 and not done and (b.stored or full == 0) and (b.born ~= born or b.edits < edits) then
      error('BEHIND the node has counts that the server may lack', 0)
    end
    buckets[i], copied[b.key] = b, b
  end

  local reply = done and pack(RESULT, WITHIN, 0, 0, 0, 0, 0, 0, 0, 0) or operation(string.sub(request, position), key)
  if receipt and not done then
    call('SET', receipt, '', 'PX', RECEIPT_LIFE)
  end
  reply = pack('<d', #reply) .. reply
  for _, before in ipairs(buckets) do
    local b = before.isAsStored and before or loadBucket(before.key, before.algorithm)
    -- Another node's first event is not copied, so that its refund need not be kept.
    local hidden = whole == 0 and b ~= before and b.born and b.edits == 1 and b.stored == before.stored
    reply = reply .. (hidden and pack(STATE, now, 0, 0, 0, 0, 0) or stateOf(b, whole == 1))
  end
  return reply
end

local function look()
  return ''
end

-- setCounts gives a bucket the counts and events that a request has from a position on.
local function setCounts(b, request, position, counts, events)
  b.start, b.window, b.count, b.extra, b.late, b.others = 0, 0, 0, 0, false, {}
  for i = 1, counts do
    local c = i == 1 and b or {}
    local late
    c.start, c.window, c.count, c.extra, late, position = unpackAt(COUNT, request, position)
    c.late = late == 1 and (i > 1 or b.banned == 0)
    b.others[i - 1] = i > 1 and c or nil
  end
  if not b.records then
    return
  end
  local list, total = { '' }, 0
  for i = 1, events do
    local at, cost
    at, cost, position = unpackAt(RECORD, request, position)
    total = total + cost
    list[i + 1] = pack(RECORD, at, total)
  end
  call('DEL', b.key)
  -- Lua's stack takes only so many arguments.
  for i = 1, #list, 1000 do
    call('RPUSH', b.key, unpack(list, i, min(i + 999, #list)))
  end
  b.start, b.count, b.head, b.records, b.stored = 0, events, 1, {}, ''
end

local function storeAs(b, born, notes)
  b.born, b.edits, b.keptUntil, b.notes = born, max(b.born and b.edits or 0, 2), b.born and b.keptUntil or 0, notes
  return (storeBucket(b))
end

-- replace stores a merge, unless the bucket has changed since the node read it. A key that
-- is busy always has, so for one count in the same window the node also says what it gains.
local function replace(request, key)
  local algorithm, born, edits, wasNotes, newBorn, notes, gain, start, window, counts, events, position =
    unpackAt('<BddI2c0dI2c0ddddd', request)
  local b = loadBucket(KEYS[key], algorithms[algorithm])
  if (b.born or 0) ~= born or b.born and b.notes ~= wasNotes or not b.stored and full == 1 then
    return ''
  elseif not b.born or b.edits == edits then
    setCounts(b, request, position, counts, events)
  elseif window > 0 and b.start == start and b.window == window and not (b.others and b.others[1]) then
    b.start, b.window = unpackAt('<dd', request, position)
    b.count = min(max(b.count + gain, 0), b.algorithm == fixedWindow and MAX_FIXED_COUNT or 2 * MAX_EVENTS)
  else
    return ''
  end
  return storeAs(b, newBorn, notes)
end

-- resetCopied leaves an empty bucket, whose notes keep older copies from being put back.
local function resetCopied(request, key)
  local b = loadBucket(KEYS[key], algorithms[string.byte(request)])
  local found, keptUntil = idleAt(b) > now, b.stored and b.wasIdleAt or now + RESET_LIFE
  b.overUntil, b.banned, b.crossed = NEVER, 0, 0
  setCounts(b, request, 1, 0, 0)
  b.born, b.edits, b.keptUntil = max(clock, (b.born or 0) + 1), 0, keptUntil
  return pack('<d', found and 1 or 0) .. storeAs(b, b.born, string.sub(request, 2))
end
