-- Ends a cooldown, unless the server has asked for a rest since the probe began.
if health(call.target).rest_until <= now then
  local record = change(call.target)
  record.cooldown_until, record.failures, record.probe = 0, 0, false
end
return {finish({})}
