-- Reserves the first admissible seat. With `inspect`, judges every seat and reserves none.
-- ARGV[2] holds the seats as ';id,priority,concurrency,requests,tokens', with unset limits empty
-- or left off. They are parsed only as far as needed, so a long route costs little more.
local SEAT = ';([^,]+),([^,;]+),?(%d*),?(%d*),?(%d*)'
local answer = {refusals = {}}

local function seat_at(position)
  local _, last, id, priority, concurrency, requests, tokens = string.find(ARGV[2], SEAT, position)
  return id and {
    target = id, priority = tonumber(priority), following = last + 1,
    concurrency = tonumber(concurrency), requests = tonumber(requests), tokens = tonumber(tokens),
  }
end

local function seat_refusal(seat)
  local record = health(seat.target)
  if record.rest_until > now then return {'rest', record.rest_until - now} end
  if needs_probe(record) then
    local probing = record.probe and redis.call('ZSCORE', LEASES, record.probe)
    if (record.cooldown_until > now or probing) and not call.last_resort then
      return {'cooldown', math.max(record.cooldown_until - now, 0)}
    end
  end
  if seat.concurrency and record.in_flight >= seat.concurrency then
    return {'max-concurrency', false}
  end
  return meter_refusal(seat, call.tokens)
end

local function choose()
  local position = answer.pinned and not call.crowded[answer.pinned]
    and string.find(ARGV[2], ';' .. answer.pinned .. ',', 1, true)
  local pinned, chosen = position and seat_at(position), nil
  local seat = seat_at(1)
  while seat and (call.inspect or not chosen) do
    local candidate = seat
    if pinned and seat.priority >= pinned.priority then
      candidate, pinned = pinned, nil
    else
      seat = seat_at(seat.following)
    end
    answer.refusals[candidate.target] = seat_refusal(candidate) or nil
    if not answer.refusals[candidate.target] then chosen = chosen or candidate end
  end
  return chosen
end

local function reserve(seat)
  local lease, record = seat.target .. ' ' .. call.lease, change(seat.target)
  hold(lease)
  if answer.probe then record.probe = lease end
  if call.pin and answer.pinned ~= seat.target then
    local age = math.max(now - record.conversations_at, 0)
    record.conversations = record.conversations * math.exp(-age / call.conversation_lifetime) + 1
    record.conversations_at = now
  end
  for _, meter in ipairs(call.quotas) do charge(meter, 1, call.tokens) end
  if seat.requests or seat.tokens then charge(seat, 1, call.tokens) end
  answer.charged_in = current
end

-- A frozen Redis runs what it was sent once it thaws, long after the caller gave up.
if call.not_after and now > call.not_after then return {finish({late = true})} end

for index, meter in ipairs(call.quotas) do
  local refusal = meter_refusal(meter, call.tokens)
  if refusal then
    answer.over_quota = {index - 1, refusal}
    return {finish(answer)}
  end
end

local chains = {}
if SESSION then chains, answer.pinned = read_session() end
local seat = choose()
if seat then
  answer.seat, answer.probe = seat.target, needs_probe(health(seat.target))
  if not call.inspect then reserve(seat) end
end
return {finish(answer), unpack(chains)}
