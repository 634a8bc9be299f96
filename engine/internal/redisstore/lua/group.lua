-- Groups of charges. A charge has a key for its bucket if it has a window, and
-- then one for its slots if it has a cap.

local function readCharge(request, position)
  local algorithm, shadow, countOnly, spending, trait, events, window, size, cost, ban, concurrent, id, at, rest =
    unpackAt(CHARGE, request, position)
  local bounds = algorithm == FIXED and { unpackAt(BOUNDS, request, rest) }
  return {
    algorithm = use(algorithm), shadow = shadow == 1, countOnly = countOnly == 1, spending = spending,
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
        b.wanted = (b.wanted or 0) + c.cost
        judgeRate(b, c, b.wanted)
      end
    end
    if c.concurrent > 0 and c.verdict == UNSTORED then
      key = key + 1
    elseif c.concurrent > 0 then
      local s = loaded[KEYS[key]] or use(SLOTS).load(KEYS[key])
      c.slots, loaded[KEYS[key]], key = s, s, key + 1
      use(SLOTS).judge(s, c, dryRun)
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
        used, at = use(WINDOWS).spend(b, c, used)
      else
        used, at = b.algorithm.spend(b, c.cost, used, c.size)
      end
      spent, used = 1, forgive(b, c, used)
    end
    remaining, reset = quotaLeft(b, c, used)
  end
  if c.slots and spends then
    use(SLOTS).hold(c.slots, c.lease)
    holding = 1
  end
  return pack(RESULT, c.verdict, c.crossed or 0, spent, holding, c.wait or 0, remaining, c.wait or reset, at, c.stands or 0)
end

local function takeGroup(request, key, dryRun)
  local charges, refused, shadowRefused = judgeGroup(request, key, dryRun)
  local reply = ''
  for i = 1, #charges do
    local c = charges[i]
    reply = reply .. settle(c, not (dryRun or refused or c.shadow and shadowRefused))
  end
  for i = 1, dryRun and 0 or #charges do
    local b = charges[i].bucket
    if b and b.wanted then
      reply = reply .. pack(MOVE, storeBucket(b))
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
        moves = moves .. pack(MOVE, storeBucket(b))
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

local function peek(request, key)
  return takeGroup(request, key, true)
end

return { take = takeGroup, readCharge = readCharge, judgeRate = judgeRate, [OP_PEEK] = peek, [OP_GIVE_BACK] = giveBack }
