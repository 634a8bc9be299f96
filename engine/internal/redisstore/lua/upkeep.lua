-- The operations that judge no event.

-- renew also restores a lease that the server has lost.
local function renew(request, key)
  use(SLOTS).lease(KEYS[key], (unpackAt('<d', request)))
  return ''
end

local function reset(_, key)
  return pack('<d', call('DEL', KEYS[key]))
end

-- banEnd returns when a bucket's ban ends, or 0 if it has none.
local function banEnd(request, key)
  local b = loadBucket(KEYS[key], use(string.byte(request)))
  return pack('<d', b.banned == 1 and b.overUntil > now and b.overUntil or 0)
end

-- probe writes, because a server that is full or a replica still answers reads. Its key
-- holds an epoch, which changes when the server loses the key or a node asks for a new one.
local function probe(request, key)
  local epoch = request == '' and tonumber(call('GET', KEYS[key])) or clock
  call('SET', KEYS[key], string.format('%d', epoch), 'PX', '5000')
  return pack('<dd', clock, epoch)
end

-- audit tries every command of this script, so that a user who may not run one
-- is turned away at once, and not halfway through a decision.
local function audit(_, key)
  local name = KEYS[key]
  local epoch = redis.pcall('GET', name)
  local function try(command, ...)
    local reply = redis.pcall(command, name, ...)
    if type(reply) == 'table' and reply.err then
      error(command .. ': ' .. reply.err, 0)
    end
    if command == 'RPUSH' or command == 'ZADD' or command == 'HSET' then
      call('PEXPIRE', name, '5000')
    end
  end
  try('SET', '', 'PX', '5000') try('SETRANGE', '0', '') try('GET') try('PEXPIRE', '5000') try('PTTL') try('DEL')
  try('RPUSH', '') try('LINDEX', '0') try('LSET', '0', '') try('LRANGE', '0', '0') try('LTRIM', '1', '0')
  try('ZADD', '0', '') try('ZSCORE', '') try('ZCOUNT', '0', '0') try('ZREM', '') try('ZREMRANGEBYSCORE', '0', '0')
  try('HSET', '', '') try('HGET', '') try('DEL')
  if type(epoch) == 'string' then
    call('SET', name, epoch, 'PX', '5000')
  end
  return pack('<d', clock)
end

local function revisionOf(name)
  return tonumber(call('HGET', name, 'revision')) or 0
end

local function readShared(request, key)
  local name, known, life = KEYS[key], unpackAt('<dd', request)
  local revision = revisionOf(name)
  -- Every node reads often, and every refresh is a write to replicate.
  if revision > 0 and call('PTTL', name) < life * 0.99 then
    call('PEXPIRE', name, life)
  end
  return pack('<d', revision) .. (revision ~= known and call('HGET', name, 'document') or '')
end

-- A revision is a time, so that none comes again after the server lost its data.
local function swapShared(request, key)
  local name, expected, life, rest = KEYS[key], unpackAt('<dd', request)
  if revisionOf(name) ~= expected then
    return pack('<d', 0)
  end
  call('HSET', name, 'revision', max(expected + 1, clock), 'document', string.sub(request, rest))
  call('PEXPIRE', name, life)
  return pack('<d', 1)
end

-- census adds a node's entries to the fleet's, and returns the number of buckets.
-- An entry is a second and how many buckets expire in it; census.go has more.
local function census(request, key)
  local entries, expiring = (call('GET', KEYS[key]) or '') .. request, {}
  for position = 1, #entries - 15, 16 do
    local second, count = unpackAt('<dd', entries, position)
    if second * 1e6 > clock then
      expiring[second] = (expiring[second] or 0) + count
    end
  end
  local present = floor(clock / 1e6)
  local kept, total, last = {}, 0, present + 1
  for second, count in pairs(expiring) do
    if count ~= 0 then
      kept[#kept + 1], total, last = pack('<dd', second, count), total + count, max(last, second)
    end
  end
  if request ~= '' then
    call('SET', KEYS[key], table.concat(kept), 'PX', string.format('%d', (last - present) * 1000))
  end
  return pack('<d', total)
end

return {
  [OP_RENEW] = renew, [OP_RESET] = reset, [OP_PROBE] = probe, [OP_AUDIT] = audit,
  [OP_READ_SHARED] = readShared, [OP_SWAP_SHARED] = swapShared, [OP_CENSUS] = census, [OP_BAN_END] = banEnd,
}
