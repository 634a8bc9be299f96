-- The short way through the commonest request: a lone charge that takes no slot, on a
-- key that has room and has not been over. Any other request is left to group.lua.

-- row is what requests that differ only in their keys share: their charge, a table for
-- the bucket, and all that a new key gets. It has no algorithm if they are not of that kind.
local row

local function take(request, key, dryRun)
  if not row or request ~= row.request then
    local id, _, _, spending, trait, events, window, size, cost, _, concurrent, _, _, rest = unpackAt(CHARGE, request)
    local bounds = id == FIXED and { unpackAt(BOUNDS, request, rest) }
    local isPlain = (bounds and bounds[#bounds] or rest) > #request and concurrent == 0 and cost > 0 and spending ~= DEFERRED and trait ~= KEEPS_WINDOWS
    row = { request = request, algorithm = isPlain and use(id), events = events, window = window, size = size, cost = cost, bounds = bounds, spare = false }
  end
  local c, name = row, KEYS[key]
  local algorithm, b = c.algorithm, copied and copied[name]
  if dryRun or not algorithm then
    return use(GROUP).take(request, key, dryRun)
  elseif not b then
    local stored, records = readKey(name, algorithm)
    local new = not stored and c.new
    if new and new.now == now then
      -- A flood from rotating addresses brings only new keys, and they all start alike.
      if records then
        algorithm.write(new.bucket, name, new.value, new.life)
      else
        call('SET', name, new.value, 'PX', new.life)
      end
      return new.reply
    end
    b, c.spare = bucketOf(name, algorithm, stored, records, c.spare), false
  end
  local used = algorithm.advance(b, c.events, c.window, c.bounds)
  if b.overUntil ~= NEVER or b.crossed == 1 or used + c.cost > c.size or full == 1 and not b.stored then
    return use(GROUP).take(request, key)
  end
  local spent, at = algorithm.spend(b, c.cost, used, c.size)
  local reset = algorithm.fallsTo(b, spent - 1) - now
  local wasIdleAt, isIdleAt, value, keptFor = storeBucket(b)
  local reply = pack(RESULT_AND_MOVE, WITHIN, 0, 1, 0, 0, c.size - spent, reset, at, 0, wasIdleAt, isIdleAt)
  if b.born then
    b.isAsStored = not b.records
  elseif b.stored then
    c.spare = not b.others and b
  elseif key < #KEYS then
    c.new = { now = now, bucket = b, value = value, life = keptFor, reply = reply }
  end
  return reply
end
