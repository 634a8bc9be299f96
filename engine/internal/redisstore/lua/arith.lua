-- The formats, the time and exact arithmetic. Times are whole microseconds.

local call, pack, unpackAt = redis.call, struct.pack, struct.unpack
local floor, min, max = math.floor, math.min, math.max

local NEVER = -math.huge
local EXACT = 2 ^ 53
local MAX_EVENTS, MAX_FIXED_COUNT = 1e9, 1e15
local MAX_WAIT = 100 * 365 * 86400 * 1e6
local SHORT_WAIT = 1e6

local WITHIN, OVER_RATE, OVER_CONCURRENCY, BANNED = 0, 1, 2, 3
local DEFERRED, OVERDUE = 1, 2
local NO_DEBT, KEEPS_WINDOWS = 1, 2
-- UNSTORED is the verdict on a new key while the store is full.
local UNSTORED = 255

-- A server that was frozen finds events that were long since judged without it.
local TOO_LATE = 'LATE the request reached the server after its timeout'

-- wire.go writes CHARGE and reads RESULT.
local CHARGE, RESULT = '<BBBBBdddddddd', '<BBBBddddd'
-- These follow the charge of a fixed window. fixed.lua says what they are.
local BOUNDS = '<dddddddddd'
-- After its results, a reply has a MOVE for each bucket whose expiry changed:
-- when it was to become idle and when it now will, or 0 for no bucket.
local MOVE, RESULT_AND_MOVE = '<dd', '<BBBBddddddd'
-- A stored bucket: start, overUntil, window, count, extra, banned, crossed.
-- overUntil is when the ban ends or, if there is none, when the last refused
-- event would pass. The two flags are 0 or 1, but banned is LATE for a paced
-- window that has that flag. Unless it is over, such a window has 0 for extra and
-- minus extra for overUntil. A fixed window has the high bits of its count in extra.
local BUCKET, BUCKET_BYTES, LATE, HIGH_BITS = '<dddI4I4BB', 34, 2, 2 ^ 32
-- A bucket that nodes keep copies of has HAS_MEMO added to crossed. It ends with the
-- notes, which only nodes read, and a MEMO: the two numbers of its stamp, until when a
-- copy of it may count, and the length of the notes.
local MEMO, MEMO_BYTES, HAS_MEMO = '<dddI2', 26, 2
-- A bucket's counts in other windows come between it and the notes.
local OTHER, OTHER_BYTES, MOST_WINDOWS = '<ddI4I4B', 25, 6
-- A count as nodes read and write it: start, window, count, extra, late.
local COUNT = '<ddddd'
-- An entry of an exact log: its time, and the running total.
local RECORD = '<dd'

local time = call('TIME')
local clock = time[1] * 1e6 + time[2]
-- Counts are judged at now, which only tests set apart from the clock. A key
-- is kept for grace milliseconds after it has become idle. While full is 1,
-- no bucket is created.
local deadline, leaseLife, grace, full, now = unpackAt('<ddddd', ARGV[1])
if now == NEVER then
  now = clock
end

-- mulDiv returns a*b/d rounded down, and the remainder. Numbers are doubles
-- here, so a product too large to be exact is built a bit at a time.
local function mulDiv(a, b, d)
  local product = a * b
  if product < EXACT then
    local remainder = product % d
    return (product - remainder) / d, remainder
  end
  if a < b then
    a, b = b, a
  end
  local quotient, remainder = 0, 0
  local whole, part = floor(a / d), a % d
  while b > 0 do
    local lowest = b % 2
    if lowest == 1 then
      quotient, remainder = quotient + whole, remainder + part
      if remainder >= d then
        quotient, remainder = quotient + 1, remainder - d
      end
    end
    b, whole, part = (b - lowest) / 2, whole * 2, part * 2
    if part >= d then
      whole, part = whole + 1, part - d
    end
  end
  return quotient, remainder
end

local function mulDivUp(a, b, d)
  local product = a * b
  if product < EXACT - d then
    return (product + -product % d) / d
  end
  local quotient, remainder = mulDiv(a, b, d)
  return remainder == 0 and quotient or quotient + 1
end
