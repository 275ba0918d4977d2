-- A session's pins and chains. A chain is opaque here, so it travels beside the JSON, not in it.
local SESSION = call.session and KEYS[call.session]

-- Returns the chains, and the pin that the call follows.
local function read_session()
  local fields, chains, pinned = redis.call('HGETALL', SESSION), {}, nil
  for index = 1, #fields, 2 do
    if fields[index] == call.pin then
      pinned = fields[index + 1]
    elseif string.sub(fields[index], 1, 6) == 'chain:' then
      chains[#chains + 1] = fields[index + 1]
    end
  end
  return chains, pinned
end

local microseconds = clock[1] * 1000000 + clock[2]

local function end_session(ttl)
  redis.call('DEL', SESSION)
  redis.call('HSET', SESSION, 'ended', string.format('%.0f', microseconds))
  redis.call('PEXPIRE', SESSION, ttl)
end

-- Returns true, and writes nothing, if the session ended within the update's `age`.
local function write_session(update)
  local ended = update.age and redis.call('HGET', SESSION, 'ended')
  if ended and microseconds - ended < update.age * 1000000 then return true end
  if update.pin then redis.call('HSET', SESSION, update.pin, update.target) end
  for _, field in ipairs(update.dropped) do redis.call('HDEL', SESSION, field) end
  if update.chain then redis.call('HSET', SESSION, update.chain, ARGV[2]) end
  redis.call('PEXPIRE', SESSION, update.ttl)
end
