-- Extends one process's leases, or restores them if Redis lost them, and frees its abandoned ones.
for _, lease in ipairs(call.held) do hold(lease) end
if #call.abandoned > 0 then
  -- A caller that never heard the verdict does not know which target it was given.
  local abandoned = {}
  for _, id in ipairs(call.abandoned) do abandoned[id] = true end
  for _, lease in ipairs(redis.call('ZRANGE', LEASES, 0, -1)) do
    if abandoned[string.match(lease, ' (.*)')] then free(lease) end
  end
end
return {finish({})}
