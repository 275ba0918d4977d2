-- Ends an attempt: frees its lease, and records its outcome, its real tokens and its session.
local record = change(call.target)

-- Returns whether a cooldown began.
local function penalise(penalty)
  record.failures = record.failures + 1
  if record.failures < penalty.threshold and not needs_probe(record) then return false end
  local was_cooling, ends = record.cooldown_until > now, now + penalty.cooldown
  record.failures, record.cooldown_until = 0, math.max(record.cooldown_until, ends)
  if penalty.is_rest then record.rest_until = math.max(record.rest_until, ends) end
  return not was_cooling
end

free(call.target .. ' ' .. call.lease)
if call.latency then
  local weight = now - record.latency_at < call.latency_lifetime and call.latency_weight or 1
  record.latency, record.latency_at = record.latency + weight * (call.latency - record.latency), now
end
for _, meter in ipairs(call.corrections) do
  if meter.surplus > 0 then
    charge(meter, 0, meter.surplus)
  else
    refund(meter, meter.charged_in, -meter.surplus)
  end
end
local too_late = SESSION and write_session(call.update)
if call.success then record.failures = 0 end
return {finish({too_late = too_late, cooling = call.penalty and penalise(call.penalty)})}
