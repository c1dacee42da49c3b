-- Calls in flight. A node states how many slots it holds, rather than what changed, so a lost message
-- heals with the next; slots whose node stays silent are freed. limit.extra is this node's id.
-- State: for each node, its id, its slots, and how long they still last.
local slots = {}

local SLOT_LIFE_MS = 4000

function slots.prepare(limit)
  limit.tokens = floor(limit.count + EPSILON)
end

function slots.advance(_, state, now)
  local elapsed, last = now - state[1], 1
  for i = 2, #state, 3 do
    if state[i + 1] > 0 and state[i + 2] > elapsed then
      state[last + 1], state[last + 2], state[last + 3] = state[i], state[i + 1], state[i + 2] - elapsed
      last = last + 3
    end
  end
  for i = #state, last + 1, -1 do
    state[i] = nil
  end
end

function slots.room(limit, state)
  local room = limit.tokens
  for i = 3, #state, 3 do
    room = room - state[i]
  end
  return room
end

local function own_slots(limit, state)
  local i = 2
  while state[i] and state[i] ~= limit.extra do
    i = i + 3
  end
  state[i], state[i + 1], state[i + 2] = limit.extra, state[i + 1] or 0, SLOT_LIFE_MS
  return i + 1
end

function slots.hold(limit, state, held)
  state[own_slots(limit, state)] = held
end

function slots.charge(limit, state, _, tokens)
  local i = own_slots(limit, state)
  state[i] = state[i] + tokens
end

function slots.retry_at()
  return NEVER -- Nobody knows when a call will end.
end

function slots.empty_at(_, state, now)
  local life = 0
  for i = 3, #state, 3 do
    life = state[i] > 0 and max(life, state[i + 1]) or life
  end
  return now + life
end

return slots
