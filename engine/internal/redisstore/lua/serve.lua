-- One run of the script serves a batch of requests, each in turn. Those in a row
-- that differ only in their keys are sent once. ARGV[2] has three numbers for each
-- such row: the operation, a request's keys, and the requests. The rows follow.
local QUEUE, GUARDED = 1, 128
local replies, key, position = {}, 1, 1
for i = 3, #ARGV do
  local code, keys, requests
  code, keys, requests, position = unpackAt('<BI4B', ARGV[2], position)
  for _ = 1, requests do
    local ok, reply
    if code >= GUARDED then
      ok, reply = pcall(guarded, operations[code - GUARDED], ARGV[i], key, keys, code - GUARDED <= QUEUE)
      copied = nil
    elseif code <= QUEUE and clock > deadline then
      ok, reply = false, TOO_LATE
    else
      ok, reply = pcall(operations[code], ARGV[i], key)
    end
    if not ok and type(reply) ~= 'table' then
      reply = { err = reply }
    end
    replies[#replies + 1], key = reply, key + keys
  end
end
return replies
