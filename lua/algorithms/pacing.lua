-- Pacing: calls are admitted evenly spaced, and wait their turn for up to limit.max_wait_ms.
-- State, at limit.base: how far ahead of now the last turn lies. It is negative once that has passed.
local pacing = { always_queues = true }

local CLOCK_STEP_MS = 0.001
local MOST_WINDOWS_A_CALL = 100 -- Or one mistaken count could shut everyone out for days.

function pacing.prepare(limit)
  limit.tokens = limit.count
end

-- A turn is remembered for this long, so a call waits no longer than this after the one before it.
local function pacing_memory(limit)
  return limit.tokens > 0 and max(limit.window_ms, limit.window_ms / limit.tokens) or limit.window_ms
end

-- The time that `cost` takes up before its turn, and whatever exceeds the memory, after it.
local function pacing_gaps(limit, cost)
  local gap = cost * limit.window_ms / limit.tokens
  local before = min(gap, pacing_memory(limit))
  return before, gap - before
end

function pacing.advance(limit, state, now)
  local ahead = state[limit.base]
  state[limit.base] = ahead and ahead - (now - state[1]) or -math.huge
end

function pacing.room()
  return 0
end

local function pacing_can_admit(limit, cost)
  return limit.tokens > 0 and cost <= MOST_WINDOWS_A_CALL * max(1, limit.tokens)
end

function pacing.queue(limit, state, now, cost)
  if pacing_can_admit(limit, cost) then
    local wait = state[limit.base] + pacing_gaps(limit, cost)
    if wait <= limit.max_wait_ms + CLOCK_STEP_MS / 2 then
      return now + max(0, wait)
    end
  end
end

function pacing.charge(limit, state, now, tokens, at)
  if limit.tokens > 0 then
    local before, after = pacing_gaps(limit, tokens)
    local ahead = state[limit.base]
    -- A queued turn is worked out again, as `at` has lost the precision that high rates need.
    state[limit.base] = (at > now and ahead + before or max(ahead, at - now)) + after
  end
end

function pacing.forgive(limit, state)
  state[limit.base] = min(state[limit.base], limit.max_wait_ms)
end

function pacing.give_back(limit, state, _, tokens)
  if limit.tokens > 0 then
    state[limit.base] = state[limit.base] - tokens * limit.window_ms / limit.tokens
  end
end

function pacing.retry_at(limit, state, now, cost)
  if not pacing_can_admit(limit, cost) then
    return NEVER
  end
  local too_long = state[limit.base] + pacing_gaps(limit, cost) - limit.max_wait_ms
  return now + ceil(too_long / CLOCK_STEP_MS) * CLOCK_STEP_MS
end

function pacing.empty_at(limit, state, now)
  return now + max(0, state[limit.base] + pacing_memory(limit))
end

return pacing
