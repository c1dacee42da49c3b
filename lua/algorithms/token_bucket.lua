-- Token bucket of count + burst, refilled evenly.
-- State: tokens missing from a full bucket, so that a change of count refills nothing.
local token_bucket = {}

function token_bucket.prepare(limit)
  local count = whole_tokens(limit.count)
  limit.tokens = count > 0 and count + limit.burst or 0
  limit.per_ms = min(count, limit.count) / limit.window_ms
end

function token_bucket.advance(limit, state, now)
  state[2] = max(0, (state[2] or 0) - (now - state[1]) * limit.per_ms)
end

function token_bucket.room(limit, state)
  return floor(limit.tokens - state[2] + EPSILON)
end

function token_bucket.charge(limit, state, now, tokens, at)
  -- Tokens taken long ago have been refilled since.
  if (now - at) * limit.per_ms < max(limit.tokens, tokens) then
    state[2] = state[2] + tokens
  end
end

function token_bucket.forgive(limit, state)
  state[2] = min(state[2], limit.tokens)
end

function token_bucket.give_back(_, state, _, tokens)
  state[2] = max(0, state[2] - tokens)
end

function token_bucket.retry_at(limit, state, now, cost)
  if cost > limit.tokens then
    return NEVER
  end
  return now + ceil((state[2] + cost - limit.tokens) / limit.per_ms)
end

function token_bucket.empty_at(limit, state, now)
  if state[2] == 0 then
    return now
  end
  return now + (limit.per_ms > 0 and ceil(state[2] / limit.per_ms) or limit.window_ms)
end

return token_bucket
