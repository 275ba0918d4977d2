-- Sliding windows. A meter is {key = an index into KEYS} or {target = an id}, with its limits.
-- Its slices are one flat list, oldest first: when it stops counting, requests, tokens, and so on.
local slice = call.window / call.slices
local current = math.ceil((math.floor(now / slice) + call.slices + 1) * slice)

local function slices_of(meter)
  if not meter.slices then
    local stored
    if meter.key then
      stored = redis.call('GET', KEYS[meter.key])
    else
      stored = redis.call('HGET', METERS, meter.target)
    end
    local all, first = stored and cmsgpack.unpack(stored) or {}, 1
    while all[first] and all[first] <= now do first = first + 3 end
    meter.slices = first == 1 and all or {unpack(all, first)}
  end
  return meter.slices
end

local function write(meter)
  local packed, life = cmsgpack.pack(meter.slices), meter.slices[#meter.slices - 2] - now
  if meter.key then
    redis.call('SET', KEYS[meter.key], packed, 'PX', life)
  else
    redis.call('HSET', METERS, meter.target, packed)
    keep(METERS, life)
  end
end

-- Milliseconds until `wanted` more fits under the limit, or nil if it fits now.
local function wait_for(slices, column, limit, wanted)
  local room = limit - wanted
  for index = #slices - 2, 1, -3 do
    room = room - slices[index + column]
    if room < 0 then return slices[index] - now end
  end
end

local function meter_refusal(meter, tokens)
  if meter.tokens and tokens > meter.tokens then return {'tokens-per-minute', false} end
  local for_requests = meter.requests and wait_for(slices_of(meter), 1, meter.requests, 1)
  local for_tokens = meter.tokens and wait_for(slices_of(meter), 2, meter.tokens, tokens)
  if for_requests then return {'requests-per-minute', math.max(for_requests, for_tokens or 0)} end
  return for_tokens and {'tokens-per-minute', for_tokens}
end

local function charge(meter, requests, tokens)
  local slices = slices_of(meter)
  local last = #slices - 2
  -- A later slice than ours exists only if the clock was set back or the window was shortened.
  if last < 1 or slices[last] < current then
    last = last + 3
    slices[last], slices[last + 1], slices[last + 2] = current, 0, 0
  end
  slices[last + 1], slices[last + 2] = slices[last + 1] + requests, slices[last + 2] + tokens
  write(meter)
end

local function refund(meter, charged_in, tokens)
  local slices = slices_of(meter)
  for index = #slices - 2, 1, -3 do
    if slices[index] == charged_in then
      -- After a restart, the slice may never have held the estimate.
      slices[index + 2] = math.max(slices[index + 2] - tokens, 0)
      return write(meter)
    end
  end
end
