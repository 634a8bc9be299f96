-- Buckets that nodes keep copies of, and requests that count only once.
-- guard.go has the formats.

-- A guard says whether the request has a receipt and wants all of each bucket, and how
-- many copies it has. A COPY is a key's index, its algorithm and the copy's stamp.
local GUARD, COPY = '<BBI2', '<I2Bdd'
-- A STATE is the time, the stamp, and how many counts, events and bytes of notes follow.
local STATE, ONE_COUNT = '<dddddd', '<ddddddddddd'
-- RECEIPT_LIFE is twice settleWithin in settle.go.
local RECEIPT_LIFE = '7200000'
-- A bucket whose only event was refunded is kept for just this long, since no other node has a copy.
local UNSEEN_LIFE = 60e6

-- keepForCopies returns how long a bucket with a memo is kept. That is for as long as a
-- copy of it can count, or a refund or a reset would look like a loss.
local function keepForCopies(b, left)
  if not b.born then
    b.born, b.edits, b.keptUntil, b.notes = clock, 0, 0, ''
  end
  b.keptUntil = left <= 0 and b.edits == 1 and now + UNSEEN_LIFE or max(b.keptUntil, now + left)
  return b.keptUntil - now
end

-- withMemo completes a value, and counts an edit if it differs from the stored one.
local function withMemo(b, value)
  local stored = b.stored
  -- Packing is slow, and the start mostly shows that there is an edit.
  if stored and string.sub(stored, 1, #value) == value and value .. b.notes .. pack(MEMO, b.born, b.edits, b.keptUntil, #b.notes) == stored then
    return stored
  end
  b.edits = b.edits + 1
  return value .. b.notes .. pack(MEMO, b.born, b.edits, b.keptUntil, #b.notes)
end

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
    local logged = b.algorithm.advance(b, 0, b.window)
    parts[2] = packCount({ start = 0, window = b.window, extra = b.extra }, whole and 0 or logged)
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
    local b = loadBucket(KEYS[key + index], use(algorithm))
    if born ~= 0 and not done and (b.stored or full == 0) and (b.born ~= born or b.edits < edits) then
      error('BEHIND the node has counts that the server may lack', 0)
    end
    buckets[i], copied[b.key] = b, b
  end

  local reply = done and pack(RESULT, WITHIN, 0, 0, 0, 0, 0, 0, 0, 0) or operation(string.sub(request, position), key)
  if receipt and not done then
    call('SET', receipt, '', 'PX', RECEIPT_LIFE)
  end
  local states = ''
  for i = 1, count do
    local before = buckets[i]
    local b = before.isAsStored and before or loadBucket(before.key, before.algorithm)
    -- Another node's first event is not copied, so that its refund need not be kept.
    local hidden = whole == 0 and b ~= before and b.born and b.edits == 1 and b.stored == before.stored
    states = states .. (hidden and pack(STATE, now, 0, 0, 0, 0, 0) or stateOf(b, whole == 1))
  end
  return pack('<d', #reply) .. reply .. states
end

return { keep = keepForCopies, withMemo = withMemo, guarded = guarded }
