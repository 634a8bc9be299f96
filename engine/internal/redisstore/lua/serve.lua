-- One run of the script serves a batch of requests, each in turn. Those in a row
-- that differ only in their keys are sent once. ARGV[2] has three numbers for each
-- such row: the operation, a request's keys, and the requests. The rows follow.
local GUARDED = 128
local replies, key, position = {}, 1, 1
for i = 3, #ARGV do
  local code, keys, requests
  code, keys, requests, position = unpackAt('<BI4B', ARGV[2], position)
  local op = code % GUARDED
  local operation = op == OP_TAKE and take
    or use(op <= OP_LEAVE and LINE or op <= OP_GIVE_BACK and GROUP or op <= OP_RESET_COPIED and MERGE or UPKEEP)[op]
  for _ = 1, requests do
    local ok, reply
    if code >= GUARDED then
      ok, reply = pcall(use(COPIES).guarded, operation, ARGV[i], key, keys, op <= OP_QUEUE)
      copied = nil
    elseif op <= OP_QUEUE and clock > deadline then
      ok, reply = false, TOO_LATE
    else
      ok, reply = pcall(operation, ARGV[i], key)
    end
    if not ok and type(reply) ~= 'table' then
      reply = { err = reply }
    end
    replies[#replies + 1], key = reply, key + keys
  end
end
return replies
