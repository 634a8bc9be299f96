-- The one script that judges limits. It follows package limit step for step, and
-- that package's contract suite holds it to the same answers.
--
-- The server keeps nothing between runs, so each run makes every function anew, and
-- that takes longer than a decision. Only what the commonest request needs is made at
-- once. The rest is in parts, which are made when a run first uses them.
--
-- script.go puts each included file in its place, and the value of each constant
-- in place of its name. So no two constants may share a name.

-- The algorithms are numbered as in package limit.
local WINDOW, TOKEN, LOG, PACED, FIXED = 0, 1, 2, 3, 4
local WINDOWS, SLOTS, GROUP, LINE, COPIES, MERGE, UPKEEP = 5, 6, 7, 8, 9, 10, 11
-- The operations are numbered as in wire.go. Each gets its request and the index of its
-- first key, and returns a string.
local OP_TAKE, OP_QUEUE, OP_LEAVE, OP_PEEK, OP_GIVE_BACK, OP_LOOK, OP_REPLACE, OP_RESET_COPIED = 0, 1, 2, 3, 4, 5, 6, 7
local OP_RENEW, OP_RESET, OP_PROBE, OP_AUDIT, OP_READ_SHARED, OP_SWAP_SHARED, OP_CENSUS, OP_BAN_END = 8, 9, 10, 11, 12, 13, 14, 15
-- use returns what a part's last file returns.
local use

--include arith.lua
--include bucket.lua
--include admit.lua

-- The table has a place for each part from the start, since growing it is slow.
local made = { false, false, false, false, false, false, false, false, false, false, false, [0] = false }
local function make(which)
  if which == WINDOW then
    --include counts.lua
    --include window.lua
  elseif which == TOKEN then
    --include token.lua
  elseif which == LOG then
    --include log.lua
  elseif which == PACED then
    --include counts.lua
    --include paced.lua
  elseif which == FIXED then
    --include fixed.lua
  elseif which == WINDOWS then
    --include windows.lua
  elseif which == SLOTS then
    --include slots.lua
  elseif which == GROUP then
    --include judge.lua
    --include group.lua
  elseif which == LINE then
    --include line.lua
  elseif which == COPIES then
    --include copies.lua
  elseif which == MERGE then
    --include merge.lua
  elseif which == UPKEEP then
    --include upkeep.lua
  end
end

function use(part)
  local found = made[part]
  if not found then
    found = make(part)
    made[part] = found
  end
  return found
end

--include serve.lua
