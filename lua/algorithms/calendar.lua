-- Calendar quota. Lua knows no time zones, so limit.extra lists when the periods around now start.
-- State: tokens used in the current period.
local calendar = {}

function calendar.prepare(limit)
  limit.tokens = whole_tokens(limit.count)
end

local function calendar_period(limit, now)
  local starts, i = limit.extra, 1
  while i < #starts - 1 and now >= starts[i + 1] do
    i = i + 1
  end
  -- After a leap of the clock, now can lie outside the list until the node catches up.
  return min(starts[i], now), starts[i + 1] > now and starts[i + 1] or now + 1000
end

function calendar.advance(limit, state, now)
  if not state[2] or state[1] < calendar_period(limit, now) then
    state[2] = 0
  end
end

function calendar.room(limit, state)
  return limit.tokens - state[2]
end

function calendar.bucket_end(limit, now)
  local _, finish = calendar_period(limit, now)
  return finish
end

function calendar.charge(limit, state, now, tokens, at)
  if at >= calendar_period(limit, now) then
    state[2] = state[2] + tokens
  end
end

function calendar.give_back(limit, state, now, tokens, at)
  if at == ANY_TIME or at >= calendar_period(limit, now) then
    state[2] = max(0, state[2] - tokens)
  end
end

function calendar.retry_at(limit, _, now, cost)
  return cost > limit.tokens and NEVER or calendar.bucket_end(limit, now)
end

function calendar.empty_at(limit, state, now)
  return state[2] > 0 and calendar.bucket_end(limit, now) or now
end

return calendar
