-- Putting a node's copy of a bucket back. Nodes work out how a copy is merged, in
-- merge.go of package limit.

-- A reset of a key that the server has lost is kept for as long as the longest window.
local RESET_LIFE = 32 * 86400e6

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
  b.start, b.count, b.head, b.records, b.newestAt, b.stored = 0, events, 1, {}, false, ''
end

local function storeAs(b, born, notes)
  b.born, b.edits, b.keptUntil, b.notes = born, max(b.born and b.edits or 0, 2), b.born and b.keptUntil or 0, notes
  return pack(MOVE, storeBucket(b))
end

-- replace stores a merge, unless the bucket has changed since the node read it. A key that
-- is busy always has, so for one count in the same window the node also says what it gains.
local function replace(request, key)
  local algorithm, born, edits, wasNotes, newBorn, notes, gain, start, window, counts, events, position =
    unpackAt('<BddI2c0dI2c0ddddd', request)
  local b = loadBucket(KEYS[key], use(algorithm))
  if (b.born or 0) ~= born or b.born and b.notes ~= wasNotes or not b.stored and full == 1 then
    return ''
  elseif not b.born or b.edits == edits then
    setCounts(b, request, position, counts, events)
  elseif window > 0 and b.start == start and b.window == window and not (b.others and b.others[1]) then
    b.start, b.window = unpackAt('<dd', request, position)
    b.count = min(max(b.count + gain, 0), b.algorithm.id == FIXED and MAX_FIXED_COUNT or 2 * MAX_EVENTS)
  else
    return ''
  end
  return storeAs(b, newBorn, notes)
end

-- resetCopied leaves an empty bucket, whose notes keep older copies from being put back.
local function resetCopied(request, key)
  local b = loadBucket(KEYS[key], use(string.byte(request)))
  local found, keptUntil = idleAt(b) > now, b.stored and b.wasIdleAt or now + RESET_LIFE
  b.overUntil, b.banned, b.crossed = NEVER, 0, 0
  setCounts(b, request, 1, 0, 0)
  b.born, b.edits, b.keptUntil = max(clock, (b.born or 0) + 1), 0, keptUntil
  return pack('<d', found and 1 or 0) .. storeAs(b, b.born, string.sub(request, 2))
end

return { [OP_LOOK] = look, [OP_REPLACE] = replace, [OP_RESET_COPIED] = resetCopied }
