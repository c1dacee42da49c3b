-- Sliding window of epoch-aligned buckets, kept in a ring so that time passing moves nothing.
-- State, from limit.base: tokens borrowed from the next bucket, the sum of the ring, where in the state the
-- current bucket is, and the ring. The ring starts as one bucket, and grows with time to its full length.
local MAX_BORROW_WAIT_MS = 500 -- Sentinel's occupy timeout.

local function prepare(limit)
  local width = limit.window_ms / limit.buckets
  if limit.count > 0 and limit.count < 1 then
    width = width / limit.count -- Long enough to hold one token.
  end
  limit.width = ceil(width - EPSILON)
  limit.tokens = whole_tokens(limit.count)
end

local function advance(limit, state, now)
  local base, width, stamp = limit.base, limit.width, state[1]
  local borrowed, used, head, first = state[base], state[base + 1], state[base + 2], base + 3
  local passed = ((now - now % width) - (stamp - stamp % width)) / width
  if head and passed <= limit.buckets then
    local last = base + 2 + limit.buckets
    for _ = 1, passed do
      head = head < last and head + 1 or first
      used = used - (state[head] or 0) + borrowed
      state[head], borrowed = borrowed, 0
    end
    if used + borrowed > 0 then
      state[base], state[base + 1], state[base + 2] = borrowed, used, head
      return
    end
  end
  for i = #state, first + 1, -1 do
    state[i] = nil
  end
  state[base], state[base + 1], state[base + 2], state[first] = 0, 0, first, 0
end

-- Where the bucket is that began `age` buckets before the current one. The ring may not reach there yet.
local function place(limit, state, age)
  local index = state[limit.base + 2] - age
  return index > limit.base + 2 and index or index + limit.buckets
end

local function next_room(limit, state)
  local base, oldest = limit.base, state[place(limit, state, limit.buckets - 1)]
  return limit.tokens - state[base] - state[base + 1] + (oldest or 0)
end

local function room(limit, state)
  local base = limit.base
  local free = limit.tokens - state[base + 1]
  return state[base] > 0 and min(free, next_room(limit, state)) or free
end

local function bucket_end(limit, now)
  return now - now % limit.width + limit.width
end

-- A prioritized call may borrow from the next bucket.
local function queue(limit, state, now, cost)
  local at = bucket_end(limit, now)
  if cost <= next_room(limit, state) and at - now < MAX_BORROW_WAIT_MS then
    return at
  end
end

-- Of the bucket that holds the time `at`; -1 for the next one.
local function age_of(limit, now, at)
  return max(-1, floor(now / limit.width) - floor(at / limit.width))
end

local function charge(limit, state, now, tokens, at)
  local base = limit.base
  local index = state[base + 2]
  if at ~= now then
    local age = age_of(limit, now, at)
    if age < 0 then
      state[base] = state[base] + tokens
    end
    if age < 0 or age >= limit.buckets then
      return
    end
    index = place(limit, state, age)
    for i = #state + 1, index do
      state[i] = 0
    end
  end
  state[index], state[base + 1] = state[index] + tokens, state[base + 1] + tokens
end

local function give_back(limit, state, now, tokens, at)
  local base, newest, oldest = limit.base, -1, limit.buckets - 1
  if at ~= ANY_TIME then
    newest = age_of(limit, now, at)
    oldest = min(newest, oldest)
  end
  for age = newest, oldest do
    local index = age < 0 and base or place(limit, state, age)
    local taken = min(tokens, state[index] or 0)
    if taken > 0 then
      state[index], tokens = state[index] - taken, tokens - taken
      state[base + 1] = state[base + 1] - (age < 0 and 0 or taken)
    end
  end
end

local function retry_at(limit, state, now, cost)
  if cost > limit.tokens then
    return NEVER
  end
  -- Buckets leave the window, oldest first, until the cost fits. Borrowed tokens are the last to go.
  local excess, age = state[limit.base] + state[limit.base + 1] + cost - limit.tokens, limit.buckets
  repeat
    age = age - 1
    excess = age < 0 and 0 or excess - (state[place(limit, state, age)] or 0)
  until excess <= 0
  return bucket_end(limit, now) + (limit.buckets - 1 - age) * limit.width
end

local function empty_at(limit, state, now)
  local base, width, age = limit.base, limit.width, 0
  local borrowed, used, head = state[base], state[base + 1], state[base + 2]
  if borrowed > 0 then
    age = -1
  elseif used <= 0 then
    return now
  elseif state[head] == 0 then
    repeat
      age = age + 1
    until age == limit.buckets or (state[place(limit, state, age)] or 0) > 0
  end
  return now - now % width + (limit.buckets - age) * width
end

return {
  prepare = prepare,
  advance = advance,
  room = room,
  queue = queue,
  charge = charge,
  give_back = give_back,
  retry_at = retry_at,
  empty_at = empty_at,
  bucket_end = bucket_end,
}
