-- One key's counts and ban, under any algorithm.

local algorithms = { [0] = slidingWindow, tokenBucket, slidingLog, pacedWindow, fixedWindow }

-- copied has, by key, the buckets that the request's node keeps copies of. It is nil for most requests.
local copied
-- A bucket whose only event was refunded is kept for just this long, since no other node has a copy.
local UNSEEN_LIFE = 60e6

-- idleAt returns when forgetting the key would change no answer.
local function idleAt(b)
  local emptyAt = b.algorithm.emptyAt(b)
  for i = 1, b.others and #b.others or 0 do
    emptyAt = max(emptyAt, b.algorithm.emptyAt(b.others[i]))
  end
  return emptyAt > b.overUntil and emptyAt or b.overUntil
end

local function readKey(key, algorithm)
  if algorithm == slidingLog then
    return call('LINDEX', key, '0')
  end
  return call('GET', key)
end

-- joined and split turn a stored count and extra into those of the bucket, and back.
local function joined(algorithm, count, extra)
  if algorithm == fixedWindow then
    return count + extra * 2 ^ 32, 0
  end
  return count, extra
end

local function split(algorithm, count, extra)
  if algorithm == fixedWindow then
    return count % 2 ^ 32, floor(count / 2 ^ 32)
  end
  return count, extra
end

-- bucketOf fills in the table b from what readKey gave.
local function bucketOf(key, algorithm, stored, b)
  local start, overUntil, window, count, extra, banned, crossed = 0, NEVER, 0, 0, 0, 0, 0
  local length = stored and #stored or 0
  b.born = nil
  if length >= BUCKET_BYTES then
    start, overUntil, window, count, extra, banned, crossed = unpackAt(BUCKET, stored)
    if extra > 0 then
      count, extra = joined(algorithm, count, extra)
    end
    if crossed >= HAS_MEMO and length >= BUCKET_BYTES + MEMO_BYTES then
      local noteBytes
      b.born, b.edits, b.keptUntil, noteBytes = unpackAt(MEMO, stored, length - MEMO_BYTES + 1)
      crossed, length = crossed - HAS_MEMO, length - MEMO_BYTES - noteBytes
      b.notes = string.sub(stored, length + 1, length + noteBytes)
    end
  end
  if stored and (length < BUCKET_BYTES or (length - BUCKET_BYTES) % OTHER_BYTES ~= 0) then
    error('the key ' .. key .. ' holds what caddy-guard did not write')
  end
  local late = banned == LATE and algorithm == pacedWindow
  if late and overUntil <= 0 and overUntil ~= NEVER then
    overUntil, extra = NEVER, -overUntil
  end
  b.key, b.algorithm, b.stored, b.head, b.records, b.others = key, algorithm, stored, 1, algorithm == slidingLog and {}, nil
  b.start, b.overUntil, b.window, b.count, b.extra = start, overUntil, window, count, extra
  b.banned, b.late, b.crossed, b.wanted, b.wasIdleAt = banned % LATE, late, crossed, 0, 0
  if stored then
    for position = BUCKET_BYTES + 1, length, OTHER_BYTES do
      start, window, count, extra, late = unpackAt(OTHER, stored, position)
      count, extra = joined(algorithm, count, extra)
      b.others = b.others or {}
      table.insert(b.others, { start = start, window = window, count = count, extra = extra, late = late == 1 })
    end
    b.wasIdleAt = b.born and b.keptUntil or idleAt(b)
  end
  return b
end

local function loadBucket(key, algorithm)
  -- Naming nine fields sizes the table for all sixteen, which is faster than letting it grow.
  return bucketOf(key, algorithm, readKey(key, algorithm), { key = 0, algorithm = 0, stored = 0, head = 0, start = 0, overUntil = 0, window = 0, count = 0, extra = 0 })
end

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
  value = value .. b.notes
  if value .. pack(MEMO, b.born, b.edits, b.keptUntil, #b.notes) ~= b.stored then
    b.edits = b.edits + 1
  end
  return value .. pack(MEMO, b.born, b.edits, b.keptUntil, #b.notes)
end

-- storeBucket returns the bucket's MOVE, if it has one, and then the value and its life.
local function storeBucket(b)
  local left = idleAt(b) - now
  if b.born or copied and copied[b.key] then
    left = keepForCopies(b, left)
  end
  if left <= 0 then
    if b.stored then
      call('DEL', b.key)
    end
    return pack(MOVE, b.wasIdleAt, 0)
  end
  local overUntil, count, extra = b.overUntil, b.count - b.head + 1, b.extra
  if count > MAX_EVENTS then
    count, extra = split(b.algorithm, count, extra)
  end
  if b.late and overUntil == NEVER then
    overUntil, extra = -extra, 0
  end
  local value = pack(BUCKET, b.start, overUntil, b.window, count, extra, b.late and LATE or b.banned, b.crossed + (b.born and HAS_MEMO or 0))
  for i = 1, b.others and #b.others or 0 do
    local other = b.others[i]
    count, extra = split(b.algorithm, other.count, other.extra)
    value = value .. pack(OTHER, other.start, other.window, count, extra, other.late and 1 or 0)
  end
  if b.born then
    value = withMemo(b, value)
  end
  if value == b.stored then
    return ''
  elseif now + left == b.wasIdleAt and not b.records and #value == #b.stored then
    -- The expiry stays, and the server is slow to set one.
    call('SETRANGE', b.key, '0', value)
    return ''
  end
  if left > MAX_WAIT then
    left = MAX_WAIT
  end
  local life = lifeText((left - left % 1000) / 1000 + grace)
  if b.records then
    storeLog(b, value, life)
  else
    call('SET', b.key, value, 'PX', life)
  end
  return pack(MOVE, b.wasIdleAt, now + left), value, life
end

-- advance brings the bucket up to now and returns what is in use. A charge that
-- keeps windows goes by its own rate.
local function advance(b, c, events, window)
  return c.keepsWindows and advanceKeeping(b, c) or b.algorithm.advance(b, events, window, c.bounds)
end

local function judgeOver(b, c, cost, used)
  local passesAt = now
  if cost > c.size or c.size == 0 then
    passesAt = c.bounds and b.endsAt or now + c.window
  elseif used + cost > c.size then
    passesAt = b.algorithm.fallsTo(b, c.size - cost)
  end
  local bans = c.ban > 0 and not c.countOnly
  if bans and b.banned == 1 and b.overUntil > now then
    c.verdict = BANNED
  elseif passesAt == now then
    return false
  elseif bans then
    c.verdict, b.banned, b.late, b.overUntil = OVER_RATE, 1, false, now + c.ban
  else
    c.verdict, b.banned, b.overUntil = OVER_RATE, 0, passesAt
  end
  c.wait = max(passesAt, b.overUntil) - now
  -- A refusal that is due to the rest of the group says nothing of the key.
  c.stands = cost == c.cost and b.overUntil - now or 0
  c.crossed, b.crossed = 1 - b.crossed, 1
  return true
end

-- judgeRate gives the charge its verdict on a cost and returns what is in use.
local function judgeRate(b, c, cost)
  if b.crossed == 1 and now >= idleAt(b) then
    b.crossed = 0
  end
  local used, size = forgive(b, c, advance(b, c, c.events, c.window)), c.size
  if (used + cost > size or size == 0 or b.overUntil > now) and judgeOver(b, c, cost, used) then
    return used
  end
  b.banned, b.overUntil = 0, NEVER
  if 2 * used <= size then
    b.crossed = 0
  end
  return used
end

-- quotaLeft returns the events that remain, and how long until there are more
-- if the charge is within its limits. A fixed window's excess remains as a negative number.
local function quotaLeft(b, c, used)
  if b.banned == 1 then
    return 0, 0
  end
  local inUse = used < c.size and used or c.size
  if c.verdict == WITHIN and (used > 0 or c.bounds) then
    return c.size - (c.bounds and used or inUse), b.algorithm.fallsTo(b, inUse - 1) - now
  end
  return c.size - (c.bounds and used or inUse), 0
end

-- refund takes back a charge, lifts a ban that it no longer justifies and
-- returns what is then in use.
local function refund(b, c)
  local algorithm, window = b.algorithm, b.window
  -- With no events a token bucket keeps its own rate, which a paced window does not store.
  local events = algorithm == pacedWindow and c.events or 0
  advance(b, c, events, window)
  algorithm.refund(b, c.at, c.cost)
  if c.keepsWindows then
    changeOthers(b, c.cost, c.at)
  end
  local used = advance(b, c, events, window)
  if used + c.cost <= c.size then
    b.banned, b.overUntil = 0, NEVER
  end
  return used
end
