-- A key's waiting events, as line.go in package limit has them. The line is a
-- hash: tickets is all of them in order, joined counts arrivals, and each node
-- has a field with the time until which it counts as alive.

-- A ticket: its id, node, cost and when it lapses.
local TICKET, TICKET_BYTES = '<dddd', 32
-- A reply has this after its result: whether the event waits, its order and when it is due.
local PLACE, RESULT_BYTES = '<ddd', 44

local function nodeField(node)
  return pack('<d', node)
end

-- readLine splits a line at a ticket, and drops those ahead that have lapsed.
local function readLine(name, id)
  local tickets = call('HGET', name, 'tickets') or ''
  local line = { name = name, stored = tickets, ahead = 0, aheadCost = 0, own = '' }
  local alive, position = {}, 1
  while position <= #tickets do
    local other, node, cost, lapsesAt, rest = unpackAt(TICKET, tickets, position)
    if other == id then
      line.own = string.sub(tickets, position, rest - 1)
      break
    end
    alive[node] = alive[node] or tonumber(call('HGET', name, nodeField(node))) or 0
    if lapsesAt < clock or alive[node] < clock then
      tickets = string.sub(tickets, 1, position - 1) .. string.sub(tickets, rest)
    else
      line.ahead, line.aheadCost, position = line.ahead + 1, line.aheadCost + cost, rest
    end
  end
  line.before, line.after = string.sub(tickets, 1, position - 1), string.sub(tickets, position + TICKET_BYTES)
  return line
end

local function storeLine(line)
  local tickets = line.before .. line.own .. line.after
  if tickets ~= line.stored and tickets == '' then
    call('DEL', line.name)
  elseif tickets ~= line.stored then
    call('HSET', line.name, 'tickets', tickets)
  end
end

-- turn returns what keeps a charge waiting, for how long, and what is left of its quota.
local function turn(c, key, line)
  local remaining = 0
  if c.window > 0 then
    local b = loadBucket(KEYS[key], c.algorithm)
    if full == 1 and not b.stored or c.cost > c.size or c.size == 0 or c.ban > 0 and b.banned == 1 and b.overUntil > now then
      return WITHIN
    end
    local quotas = floor(max(line.aheadCost + c.cost - 1, 0) / c.size)
    c.ban = 0
    remaining = max(c.size - use(GROUP).judgeRate(b, c, line.aheadCost + c.cost - quotas * c.size), 0)
    local wait = (c.wait or 0) + min(mulDiv(quotas * c.size, c.window, c.events), MAX_WAIT)
    if wait > 0 then
      return OVER_RATE, wait, remaining
    end
    key = key + 1
  end
  if c.concurrent > 0 and use(SLOTS).load(KEYS[key]).held + line.ahead >= c.concurrent then
    return OVER_CONCURRENCY, SHORT_WAIT, remaining
  end
  return WITHIN
end

-- keepPlace joins the line if need be, and returns the order of a new ticket.
local function keepPlace(line, t, cost)
  local order = 0
  if line.own == '' then
    order = max(clock, (tonumber(call('HGET', line.name, 'joined')) or 0) + 1)
    line.own = pack(TICKET, t.id, t.node, cost, clock + t.patience + leaseLife)
    call('HSET', line.name, 'joined', order)
  end
  call('HSET', line.name, nodeField(t.node), clock + leaseLife)
  call('PEXPIRE', line.name, floor(leaseLife / 1000))
  return order
end

local function queueAt(request, key, c, t, late)
  local line = readLine(KEYS[key + (c.window > 0 and 1 or 0) + (c.concurrent > 0 and 1 or 0)], t.id)
  local verdict, wait, remaining = turn(c, key, line)
  local patient = verdict == OVER_RATE and wait - late <= t.patience or verdict == OVER_CONCURRENCY and t.patience > 0
  if patient and t.mayJoin then
    local order, left = 0, max(wait - late, 0)
    if not t.dryRun then
      order = keepPlace(line, t, c.cost)
      storeLine(line)
    end
    return pack(RESULT, verdict, 0, 0, 0, left, remaining, left, 0, 0) .. pack(PLACE, 1, order, verdict == OVER_RATE and now + wait or 0)
  end
  if not t.dryRun then
    line.own = ''
    storeLine(line)
  end
  local reply = take(request, key, t.dryRun or verdict ~= WITHIN)
  if verdict ~= WITHIN then
    -- An event that would fit, but for those ahead, must not be taken.
    if string.byte(reply) ~= WITHIN and not t.dryRun then
      reply = take(request, key)
    end
    local own, crossed, _, _, ownWait, left, _, _, stands = unpackAt(RESULT, reply)
    wait = max(wait, ownWait)
    reply = pack(RESULT, own == WITHIN and verdict or own, crossed, 0, 0, wait, left, wait, 0, stands) .. string.sub(reply, RESULT_BYTES + 1)
  end
  return string.sub(reply, 1, RESULT_BYTES) .. pack(PLACE, 0, 0, 0) .. string.sub(reply, RESULT_BYTES + 1)
end

local function queue(request, key)
  local c, rest = use(GROUP).readCharge(request, 1)
  local id, node, patience, due, maxLate, mayJoin, dryRun = unpackAt('<dddddBB', request, rest)
  local t, present = { id = id, node = node, patience = patience, mayJoin = mayJoin == 1, dryRun = dryRun == 1 }, now
  if due ~= 0 then
    now = min(max(due, now - maxLate), now)
  end
  -- The rest of the batch must be judged in the present, even after an error.
  local ok, reply = pcall(queueAt, string.sub(request, 1, rest - 1), key, c, t, present - now)
  now = present
  return ok and reply or error(reply, 0)
end

local function leave(request, key)
  local line = readLine(KEYS[key], (unpackAt('<d', request)))
  line.own = ''
  storeLine(line)
  return ''
end

return { [OP_QUEUE] = queue, [OP_LEAVE] = leave }
