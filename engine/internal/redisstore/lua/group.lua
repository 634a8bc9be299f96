-- Groups of charges. A charge has a key for its bucket if it has a window, and
-- then one for its slots if it has a cap.

local NO_DEBT, KEEPS_WINDOWS = 1, 2

local function readCharge(request, position)
  local algorithm, shadow, countOnly, spending, trait, events, window, size, cost, ban, concurrent, id, at, rest =
    unpackAt(CHARGE, request, position)
  local bounds = algorithms[algorithm] == fixedWindow and { unpackAt(BOUNDS, request, rest) }
  return {
    algorithm = algorithms[algorithm], shadow = shadow == 1, countOnly = countOnly == 1, spending = spending,
    noDebt = trait == NO_DEBT, keepsWindows = trait == KEEPS_WINDOWS,
    events = events, window = window, size = size, cost = cost, ban = ban,
    concurrent = concurrent, lease = id, at = at, bounds = bounds,
    verdict = WITHIN, bucket = false, slots = false,
  }, bounds and bounds[#bounds] or rest
end

-- judgeGroup reads and judges all charges. Those with the same key share what
-- was loaded for it, and each is judged with the costs before it.
local function judgeGroup(request, key, dryRun)
  local charges, loaded, position = {}, {}, 1
  local refused, shadowRefused = false, false
  while position <= #request do
    local c
    c, position = readCharge(request, position)
    if c.window > 0 then
      local b = loaded[KEYS[key]] or loadBucket(KEYS[key], c.algorithm)
      c.bucket, loaded[KEYS[key]], key = b, b, key + 1
      if full == 1 and not b.stored then
        c.bucket, c.verdict = false, UNSTORED
      else
        b.wanted = b.wanted + c.cost
        judgeRate(b, c, b.wanted)
      end
    end
    if c.concurrent > 0 and c.verdict == UNSTORED then
      key = key + 1
    elseif c.concurrent > 0 then
      local s = loaded[KEYS[key]] or loadSlots(KEYS[key])
      c.slots, loaded[KEYS[key]], key = s, s, key + 1
      judgeSlot(s, c, dryRun)
    end
    if c.verdict ~= WITHIN and c.verdict ~= UNSTORED and not c.countOnly and c.spending ~= OVERDUE then
      refused, shadowRefused = refused or not c.shadow, true
    end
    charges[#charges + 1] = c
  end
  return charges, refused, shadowRefused
end

local function settle(c, spends)
  local b, spent, holding, at, remaining, reset = c.bucket, 0, 0, 0, 0, 0
  if b then
    local used = advance(b, c, c.events, c.window)
    if spends and c.cost > 0 and c.size > 0 and c.spending ~= DEFERRED then
      if c.keepsWindows then
        used, at = spendKeeping(b, c, used)
      else
        used, at = b.algorithm.spend(b, c.cost, used, c.size)
      end
      spent, used = 1, forgive(b, c, used)
    end
    remaining, reset = quotaLeft(b, c, used)
  end
  if c.slots and spends then
    hold(c.slots, c.lease)
    holding = 1
  end
  return pack(RESULT, c.verdict, c.crossed or 0, spent, holding, c.wait or 0, remaining, c.wait or reset, at, c.stands or 0)
end

-- admit is take in short, for the commonest request: a lone charge that takes no
-- slot, on a key that has room and has not been over. For any other it writes
-- nothing and returns nil. The requests of a row share what they can.
local row, spareBucket = {}, {}
local function admit(request, key)
  if request ~= row.request or now ~= row.now then
    local c, rest = readCharge(request, 1)
    local isPlain = rest > #request and c.concurrent == 0 and c.cost > 0 and c.spending ~= DEFERRED and not c.keepsWindows
    row = { request = request, now = now, charge = isPlain and c }
  end
  local c, name = row.charge, KEYS[key]
  if not c then
    return
  end
  local algorithm = c.algorithm
  local b = copied and copied[name]
  local stored = b and b.stored or not b and readKey(name, algorithm)
  if not stored and full == 1 then
    return
  elseif not stored and row.newValue and not b then
    -- A flood from rotating addresses brings only new keys, and they all start alike.
    call('SET', name, row.newValue, 'PX', row.newLife)
    return row.newReply
  end
  b = b or bucketOf(name, algorithm, stored, spareBucket)
  local used = algorithm.advance(b, c.events, c.window, c.bounds)
  if b.overUntil ~= NEVER or b.crossed == 1 or used + c.cost > c.size then
    return
  end
  local spent, at = algorithm.spend(b, c.cost, used, c.size)
  local reply = pack(RESULT, WITHIN, 0, 1, 0, 0, c.size - spent, algorithm.fallsTo(b, spent - 1) - now, at, 0)
  local move, value, life = storeBucket(b)
  if b.born then
    b.isAsStored = not b.records
  elseif not stored and not b.records then
    row.newValue, row.newLife, row.newReply = value, life, reply .. move
  end
  return reply .. move
end

local function take(request, key, dryRun)
  local admitted = not dryRun and admit(request, key)
  if admitted then
    return admitted
  end
  local charges, refused, shadowRefused = judgeGroup(request, key, dryRun)
  local reply = ''
  for i = 1, #charges do
    local c = charges[i]
    reply = reply .. settle(c, not (dryRun or refused or c.shadow and shadowRefused))
  end
  for i = 1, dryRun and 0 or #charges do
    local b = charges[i].bucket
    if b and b.wanted then
      reply = reply .. storeBucket(b)
      b.wanted = false
    end
  end
  return reply
end

-- giveBack refunds the charges that have a window and releases those with a cap.
local function giveBack(request, key)
  local reply, moves, position = '', '', 1
  while position <= #request do
    local c
    c, position = readCharge(request, position)
    local remaining, reset = c.size, 0
    if c.window > 0 then
      local b = loadBucket(KEYS[key], c.algorithm)
      if b.stored then
        remaining, reset = quotaLeft(b, c, refund(b, c))
        moves = moves .. storeBucket(b)
      end
      key = key + 1
    end
    if c.concurrent > 0 then
      call('ZREM', KEYS[key], c.lease)
      key = key + 1
    end
    reply = reply .. pack(RESULT, WITHIN, 0, 0, 0, 0, remaining, reset, 0, 0)
  end
  return reply .. moves
end
