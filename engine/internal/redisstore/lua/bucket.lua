-- One key's counts and ban, under any algorithm.

-- copied has, by key, the buckets that the request's node keeps copies of. It is nil for most requests.
local copied

-- idleAt returns when forgetting the key would change no answer.
local function idleAt(b)
  local emptyAt = b.algorithm.emptyAt(b)
  for i = 1, b.others and #b.others or 0 do
    emptyAt = max(emptyAt, b.algorithm.emptyAt(b.others[i]))
  end
  return emptyAt > b.overUntil and emptyAt or b.overUntil
end

-- readKey returns a key's stored bucket, or false. For a log it also returns the start
-- of the list, which has all the records that most decisions need but the newest.
local function readKey(key, algorithm)
  if algorithm.id == LOG then
    local records = call('LRANGE', key, '0', '3')
    return records[1] or false, records
  end
  return call('GET', key), false
end

-- bucketOf returns the bucket for what readKey gave. It reuses b, if that is given,
-- which must be of the same algorithm and have neither a memo nor others.
local function bucketOf(key, algorithm, stored, records, b)
  local start, overUntil, window, count, extra, banned, crossed = 0, NEVER, 0, 0, 0, 0, 0
  local length = stored and #stored or 0
  local born, edits, keptUntil, noteBytes
  if length >= BUCKET_BYTES then
    start, overUntil, window, count, extra, banned, crossed = unpackAt(BUCKET, stored)
    if extra > 0 and algorithm.id == FIXED then
      count, extra = count + extra * HIGH_BITS, 0
    end
    if crossed >= HAS_MEMO and length >= BUCKET_BYTES + MEMO_BYTES then
      born, edits, keptUntil, noteBytes = unpackAt(MEMO, stored, length - MEMO_BYTES + 1)
      crossed, length = crossed - HAS_MEMO, length - MEMO_BYTES - noteBytes
    end
  end
  if stored and (length < BUCKET_BYTES or (length - BUCKET_BYTES) % OTHER_BYTES ~= 0) then
    error('the key ' .. key .. ' holds what caddy-guard did not write')
  end
  local late = banned == LATE and algorithm.id == PACED
  if late and overUntil <= 0 and overUntil ~= NEVER then
    overUntil, extra = NEVER, -overUntil
  end
  -- A table that grows is slow. Nine fields make room for sixteen, and seventeen for all that a bucket can get.
  b = b or (born or copied) and {
    key = 0, algorithm = 0, stored = 0, start = 0, overUntil = 0, window = 0, count = 0, extra = 0, banned = 0,
    late = 0, crossed = 0, wasIdleAt = 0, born = false, edits = 0, keptUntil = 0, notes = 0, isAsStored = false,
  } or { key = 0, algorithm = 0, stored = 0, start = 0, overUntil = 0, window = 0, count = 0, extra = 0, banned = 0 }
  b.key, b.algorithm, b.stored = key, algorithm, stored
  b.start, b.overUntil, b.window, b.count, b.extra = start, overUntil, window, count, extra
  b.banned, b.late, b.crossed = banned % LATE, late, crossed
  if records then
    b.records, b.head, b.newestAt = records, 1, false
  end
  if born then
    b.born, b.edits, b.keptUntil, b.notes = born, edits, keptUntil, noteBytes > 0 and string.sub(stored, length + 1, length + noteBytes) or ''
  end
  if length > BUCKET_BYTES then
    b.others = use(WINDOWS).readOthers(b, length)
  end
  b.wasIdleAt = keptUntil or stored and idleAt(b) or 0
  return b
end

local function loadBucket(key, algorithm)
  return bucketOf(key, algorithm, readKey(key, algorithm))
end

-- The server is slow to print a number, and most lives in a batch are alike.
local lastLife, lifeText

-- storeBucket returns the two numbers of the bucket's MOVE, and then the value and its life.
local function storeBucket(b)
  local left = idleAt(b) - now
  if b.born or copied and copied[b.key] then
    left = use(COPIES).keep(b, left)
  end
  if left <= 0 then
    if b.stored then
      call('DEL', b.key)
    end
    return b.wasIdleAt, 0
  end
  local overUntil, count, extra = b.overUntil, b.count, b.extra
  if b.records then
    count = count - b.head + 1
  elseif count > MAX_EVENTS and b.algorithm.id == FIXED then
    count, extra = count % HIGH_BITS, floor(count / HIGH_BITS)
  end
  if b.late and overUntil == NEVER then
    overUntil, extra = -extra, 0
  end
  local value = pack(BUCKET, b.start, overUntil, b.window, count, extra, b.late and LATE or b.banned, b.crossed + (b.born and HAS_MEMO or 0))
  if b.others and b.others[1] then
    value = value .. use(WINDOWS).packOthers(b)
  end
  if b.born then
    value = use(COPIES).withMemo(b, value)
  end
  if value == b.stored then
    return 0, 0
  elseif now + left == b.wasIdleAt and not b.records and #value == #b.stored then
    -- The expiry stays, and the server is slow to set one.
    call('SETRANGE', b.key, '0', value)
    return 0, 0
  end
  if left > MAX_WAIT then
    left = MAX_WAIT
  end
  local milliseconds = (left - left % 1000) / 1000 + grace
  if milliseconds ~= lastLife then
    lastLife, lifeText = milliseconds, string.format('%d', milliseconds)
  end
  if b.records then
    b.algorithm.write(b, b.key, value, lifeText)
  else
    call('SET', b.key, value, 'PX', lifeText)
  end
  return b.wasIdleAt, now + left, value, lifeText
end
