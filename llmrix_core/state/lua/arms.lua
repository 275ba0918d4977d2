-- The bandits' records. ARMS maps 'route context' to JSON: {model: [answers, failures, rewards,
-- reward_sum]}. A route's RECENT orders its fields by last use. A ticket is 'model route context',
-- and empty once it is spent. Names come escaped, so they hold no spaces.
local ARMS = KEYS[1]
local steps = {}

function steps.arms()
  return {redis.call('HGET', ARMS, call.field) or '{}'}
end

function steps.record(RECENT, TICKET)
  local arms = cjson.decode(redis.call('HGET', ARMS, call.field) or '{}')
  local arm, count = arms[call.model] or {0, 0, 0, 0}, TICKET and 1 or 2
  arm[count] = arm[count] + 1
  arms[call.model] = arm
  redis.call('HSET', ARMS, call.field, cjson.encode(arms))
  local latest = redis.call('ZRANGE', RECENT, -1, -1, 'WITHSCORES')[2] or 0
  redis.call('ZADD', RECENT, latest + 1, call.field)
  while redis.call('ZCARD', RECENT) > call.max_contexts do
    redis.call('HDEL', ARMS, redis.call('ZPOPMIN', RECENT)[1])
  end
  if TICKET then redis.call('SET', TICKET, call.model .. ' ' .. call.field, 'PX', call.ttl) end
  return {}
end

function steps.reward(TICKET)
  local ticket = redis.call('GET', TICKET)
  if not ticket then return {'unknown'} end
  if ticket == '' then return {'duplicate'} end
  local model, field = string.match(ticket, '^(%S+) (.*)$')
  local arms = cjson.decode(redis.call('HGET', ARMS, field) or '{}')
  local arm = arms[model]
  if not arm then return {'unknown'} end
  arm[3], arm[4] = arm[3] + 1, arm[4] + call.reward
  redis.call('HSET', ARMS, field, cjson.encode(arms))
  redis.call('SET', TICKET, '', 'KEEPTTL')
  return {'counted'}
end

function steps.export(RECENT)
  local found = {}
  for _, field in ipairs(redis.call('ZRANGE', RECENT, 0, -1)) do
    found[#found + 1] = field
    found[#found + 1] = redis.call('HGET', ARMS, field) or '{}'
  end
  return found
end

function steps.restore(RECENT)
  for _, field in ipairs(redis.call('ZRANGE', RECENT, 0, -1)) do redis.call('HDEL', ARMS, field) end
  redis.call('DEL', RECENT)
  for order, context in ipairs(call.contexts) do
    redis.call('HSET', ARMS, context[1], context[2])
    redis.call('ZADD', RECENT, order, context[1])
  end
  return {}
end

return steps[call.step](KEYS[2], KEYS[3])
