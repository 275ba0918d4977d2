-- Targets' health and leases. Each change gets a version, so that a reply need only hold the
-- targets that changed since the caller's last one.
local HEALTH, CHANGES, LEASES, METERS = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local DAY = 86400000

local head = redis.call('HMGET', HEALTH, 'epoch', 'version', 'leases')
local epoch, version, leases = tonumber(head[1]), tonumber(head[2]) or 0, tonumber(head[3]) or 0
local records, changed = {}, {}

local function health(id)
  if not records[id] then
    local stored = redis.call('HGET', HEALTH, 'target:' .. id)
    records[id] = stored and cjson.decode(stored) or {
      in_flight = 0, failures = 0, cooldown_until = 0, rest_until = 0, probe = false,
      latency = 0, latency_at = 0, conversations = 0, conversations_at = 0, changed_at = now,
    }
  end
  return records[id]
end

local function needs_probe(record)
  return record.cooldown_until > record.rest_until
end

local function change(id)
  changed[id] = true
  return health(id)
end

local function count(lease, step)
  if step ~= 0 then
    local record = change(string.match(lease, '^%S+'))
    record.in_flight, leases = record.in_flight + step, leases + step
  end
end

local function hold(lease)
  count(lease, redis.call('ZADD', LEASES, now + call.lease_ttl, lease))
  keep(LEASES, call.lease_ttl)
end

local function free(lease)
  count(lease, -redis.call('ZREM', LEASES, lease))
end

-- The leases are the truth. Counting them again covers expiry and an evicted key alike.
local function recount()
  for _, field in ipairs(redis.call('HKEYS', HEALTH)) do
    local id = string.match(field, '^target:(.*)')
    if id and health(id).in_flight ~= 0 then change(id).in_flight = 0 end
  end
  leases = 0
  for _, lease in ipairs(redis.call('ZRANGE', LEASES, 0, -1)) do count(lease, 1) end
end

-- Targets that left the configuration make room for new ones.
local function prune()
  for _, id in ipairs(redis.call('ZRANGE', CHANGES, 0, 3)) do
    local record = health(id)
    if record.in_flight == 0 and math.max(record.changed_at + DAY, record.cooldown_until) < now then
      redis.call('HDEL', HEALTH, 'target:' .. id)
      redis.call('HDEL', METERS, id)
      redis.call('ZREM', CHANGES, id)
    end
  end
end

local function save()
  if not epoch then
    epoch = now
    redis.call('DEL', CHANGES)
  end
  version = version + 1
  local life, added = DAY, 0
  for id in pairs(changed) do
    records[id].changed_at = now
    added = added + redis.call('HSET', HEALTH, 'target:' .. id, cjson.encode(records[id]))
    redis.call('ZADD', CHANGES, version, id)
    life = math.max(life, records[id].cooldown_until - now)
  end
  redis.call('HSET', HEALTH, 'epoch', epoch, 'version', version, 'leases', leases)
  keep(HEALTH, life)
  keep(CHANGES, life)
  if added > 0 then prune() end
end

-- Ends a script: saves what changed, and adds the loads that the caller has not seen.
local function finish(answer)
  if next(changed) then save() end
  local since = (call.epoch == epoch and call.since <= version) and call.since or 0
  local loads = {}
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', CHANGES, since + 1, '+inf')) do
    local r = health(id)
    loads[id] = {
      r.in_flight, r.cooldown_until, r.rest_until,
      r.latency, r.latency_at, r.conversations, r.conversations_at,
    }
  end
  answer.now, answer.epoch, answer.version = now, epoch or 0, version
  answer.since, answer.loads = since, loads
  return cjson.encode(answer)
end

redis.call('ZREMRANGEBYSCORE', LEASES, '-inf', now)
if redis.call('ZCARD', LEASES) ~= leases then recount() end
