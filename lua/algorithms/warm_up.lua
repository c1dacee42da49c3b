-- Warm-up: runs a window or pacing at a rate that climbs from a third of the count as traffic goes on.
-- State: coldness, tokens admitted in the current second, then the inner algorithm's own.
local COLD_FACTOR = 3

local function warming_up(inner)
  local warm_up = { always_queues = inner.always_queues, forgive = inner.forgive }

  function warm_up.prepare(limit)
    inner.prepare(limit)
    limit.base, limit.warm_tokens = 4, limit.tokens
    limit.per_second = limit.count * 1000 / limit.window_ms
    local stock = limit.extra * limit.per_second -- limit.extra is the warm-up period in seconds.
    limit.warm = floor(floor(stock) / (COLD_FACTOR - 1))
    limit.coldest = limit.warm + floor(2 * stock / (1 + COLD_FACTOR))
  end

  -- Counters share their limit, so its tokens are set from the state before each use.
  local function at_current_rate(step)
    return step and function(limit, state, now, cost, at)
      limit.tokens = limit.warm_tokens
      if state[2] > limit.warm and limit.count >= 1 then
        local cold = (state[2] - limit.warm) / (limit.coldest - limit.warm)
        local tokens = limit.count / (1 + cold * (COLD_FACTOR - 1))
        limit.tokens = inner.always_queues and tokens or whole_tokens(tokens)
      end
      return step(limit, state, now, cost, at)
    end
  end

  function warm_up.advance(limit, state, now)
    local seconds = floor(now / 1000) - floor(state[1] / 1000)
    local coldness = min(state[2] or limit.coldest, limit.coldest)
    if seconds > 0 then
      local passed = seconds == 1 and state[3] or 0
      local quiet = passed == 0 or passed < floor(floor(limit.per_second) / COLD_FACTOR)
      if coldness < limit.warm or (coldness > limit.warm and quiet) then
        coldness = min(limit.coldest, floor(coldness + seconds * limit.per_second))
      end
      coldness, state[3] = max(0, coldness - passed), 0
    end
    state[2], state[3] = coldness, state[3] or 0
    inner.advance(limit, state, now)
  end

  warm_up.room = at_current_rate(inner.room)
  warm_up.queue = inner.always_queues and at_current_rate(inner.queue)

  if inner.bucket_end then
    function warm_up.bucket_end(limit, now)
      return min(inner.bucket_end(limit, now), (floor(now / 1000) + 1) * 1000)
    end
  end

  warm_up.charge = at_current_rate(function(limit, state, now, tokens, at)
    if at >= floor(now / 1000) * 1000 then
      state[3] = state[3] + tokens
    end
    inner.charge(limit, state, now, tokens, at)
  end)

  warm_up.give_back = at_current_rate(function(limit, state, now, tokens, at)
    if at == ANY_TIME or at >= floor(now / 1000) * 1000 then
      state[3] = max(0, state[3] - tokens)
    elseif at >= (floor(now / 1000) - 1) * 1000 then
      state[2] = min(limit.coldest, state[2] + tokens) -- They had already counted as warmth.
    end
    inner.give_back(limit, state, now, tokens, at)
  end)

  warm_up.retry_at = at_current_rate(inner.retry_at)

  warm_up.empty_at = at_current_rate(function(limit, state, now)
    local empty_at = inner.empty_at(limit, state, now)
    if state[2] < limit.coldest or state[3] > 0 then
      return max(empty_at, now + (limit.extra + 2) * 1000)
    end
    return empty_at
  end)

  return warm_up
end

return warming_up
