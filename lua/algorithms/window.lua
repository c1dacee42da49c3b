-- Sliding window of epoch-aligned buckets.
-- State, from limit.base: tokens borrowed from the next bucket, then the current bucket, then older ones.
local window = {}

local MAX_BORROW_WAIT_MS = 500 -- Sentinel's occupy timeout.

function window.prepare(limit)
  local width = limit.window_ms / limit.buckets
  if limit.count > 0 and limit.count < 1 then
    width = width / limit.count -- Long enough to hold one token.
  end
  limit.width = ceil(width - EPSILON)
  limit.tokens = whole_tokens(limit.count)
end

function window.advance(limit, state, now)
  local base, width = limit.base, limit.width
  if not state[base] then
    state[base], state[base + 1] = 0, 0
    return
  end
  local passed = floor(now / width) - floor(state[1] / width)
  if passed == 0 then
    return
  end
  local size, last = #state, base + limit.buckets
  local oldest = last - passed < size and last - passed or size -- Of those that stay, and are not empty.
  while oldest >= base and state[oldest] == 0 do
    oldest = oldest - 1
  end
  last = oldest >= base and oldest + passed or base + 1
  for i = size + 1, last do
    state[i] = 0
  end
  for i = oldest, base, -1 do
    state[i + passed] = state[i]
  end
  for i = base, oldest >= base and base + passed - 1 or last do
    state[i] = 0
  end
  for i = size, last + 1, -1 do
    state[i] = nil
  end
end

-- Returns too the room in the next window, which borrowed tokens can make the smaller.
function window.room(limit, state)
  local base, room = limit.base, limit.tokens
  for i = base + 1, #state do
    room = room - state[i]
  end
  local next_room = room - state[base] + (state[base + limit.buckets] or 0)
  return room < next_room and room or next_room, next_room
end

function window.bucket_end(limit, now)
  return (floor(now / limit.width) + 1) * limit.width
end

-- A prioritized call may borrow from the next bucket.
function window.queue(limit, state, now, cost)
  local _, next_room = window.room(limit, state)
  local at = window.bucket_end(limit, now)
  if cost <= next_room and at - now < MAX_BORROW_WAIT_MS then
    return at
  end
end

local function window_index(limit, now, at)
  return max(limit.base, limit.base + 1 + floor(now / limit.width) - floor(at / limit.width))
end

function window.charge(limit, state, now, tokens, at)
  local index = limit.base + 1
  if at == now then
    state[index] = state[index] + tokens
    return
  end
  index = window_index(limit, now, at)
  if index <= limit.base + limit.buckets then
    for i = #state + 1, index do
      state[i] = 0
    end
    state[index] = state[index] + tokens
  end
end

function window.give_back(limit, state, now, tokens, at)
  local first, last = limit.base, #state
  if at ~= ANY_TIME then
    first = window_index(limit, now, at)
    last = min(first, last)
  end
  for i = first, last do
    local taken = min(tokens, state[i])
    state[i], tokens = state[i] - taken, tokens - taken
  end
end

function window.retry_at(limit, state, now, cost)
  if cost > limit.tokens then
    return NEVER
  end
  -- Find the newest bucket that must leave the window before the cost fits.
  local base, used = limit.base, cost
  for i = base, min(#state, base + limit.buckets - 1) do
    used = used + state[i]
    if used > limit.tokens then
      return window.bucket_end(limit, now) + (base + limit.buckets - i) * limit.width
    end
  end
  return window.bucket_end(limit, now)
end

function window.empty_at(limit, state, now)
  local base, width = limit.base, limit.width
  for i = base, #state do
    if state[i] > 0 then
      return (floor(now / width) + 1 + base + limit.buckets - i) * width
    end
  end
  return now
end

return window
