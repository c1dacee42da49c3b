-- Decide one batch. Redis and the node's own Lua runtime both run this, and differ only in where the
-- states are kept.
--
-- A batch is a flat array of rows of five: limit, (the caller's own), state, tokens, detail.
--   adjustments  come first. Tokens are charged, or if negative given back, as of the time in `detail`.
--   asks         `detail` is how many equal calls are folded into the row; or MORE, when the next row
--                belongs to the same call; or PRIORITIZED. A call is charged to all its rows or to none.
--   leases       come last. `tokens` are wanted, and `detail` is the number of nodes.
--
-- The answer has a row of five for each: granted, room, time, empty_at, (the caller's own).
--   asks         granted: the calls that this row's limit would let pass. room: tokens free beforehand.
--                time: when to go ahead or, if any call was refused, when to retry.
--   leases       granted: the tokens leased. room: tokens free afterwards. time: when the lease ends.
local ROW = 5
local MORE, PRIORITIZED = 0, -1
local ROLE_CHECK_ONLY, ROLE_COUNT_ONLY = 1, 2
local MAX_LEASE_MS, MAX_LEASED_SHARE = 100, 0.01

local algorithms = {}

local function algorithm_named(name)
  algorithms[name] = algorithms[name] or define(name)
  return algorithms[name]
end

local function new_limit(spec)
  local limit = {
    algorithm = algorithm_named(spec[1]),
    count = spec[3],
    window_ms = spec[4],
    buckets = spec[5],
    role = spec[6],
    burst = spec[7],
    max_wait_ms = spec[8],
    extra = spec[9],
    base = 2,
  }
  if spec[2] then
    limit.algorithm = algorithm_named("warm_up")(limit.algorithm)
  end
  limit.algorithm.prepare(limit)
  return limit
end

local function catch_up(limit, state, now)
  local stamp = state[1]
  if not stamp or stamp > now then
    state[1] = now
  end
  limit.algorithm.advance(limit, state, now)
  state[1] = now
end

-- A call under one limit, which waits for nothing. Returns the tokens left, or if it is refused, less than 0;
-- and when the state is empty.
local function decide_plainly(limit, state, now, cost)
  local algorithm = limit.algorithm
  catch_up(limit, state, now)
  local left = algorithm.room(limit, state) - cost
  if left >= 0 then
    algorithm.charge(limit, state, now, cost, now)
  end
  return left, algorithm.empty_at(limit, state, now)
end

local function adjust(limit, state, now, tokens, at, weight)
  local algorithm = limit.algorithm
  if algorithm.hold then
    algorithm.hold(limit, state, tokens)
  elseif tokens > 0 then
    algorithm.charge(limit, state, now, tokens, at)
    if weight == 1 and algorithm.forgive then
      algorithm.forgive(limit, state)
    end
  elseif tokens < 0 then
    algorithm.give_back(limit, state, now, -tokens, at)
  end
end

-- A node that is cut off counts each of its tokens `weight` times, once for every node. Its share of
-- the room then comes out of the same arithmetic, for every algorithm.
local function ask(rows, first, last, now, weight, answer)
  local calls = rows[last + 4]
  local prioritized = calls == PRIORITIZED
  calls = prioritized and 1 or calls

  local admitted = calls
  for i = first, last, ROW do
    local limit, state, cost = rows[i], rows[i + 2], rows[i + 3]
    local algorithm, granted, at = limit.algorithm, calls, now
    local room = algorithm.room(limit, state)
    room = weight > 1 and ceil(room / weight) or room
    if room < cost * calls and cost > 0 and limit.role ~= ROLE_COUNT_ONLY then
      granted = room > 0 and floor(room / cost) or 0
      if algorithm.always_queues or (prioritized and algorithm.queue) then
        at = algorithm.queue(limit, state, now, cost * weight)
        granted = at and 1 or 0
      end
      admitted = min(admitted, granted)
    end
    answer[i], answer[i + 1], answer[i + 2], answer[i + 3], answer[i + 4] = granted, room, at or now, 0, 0
  end

  for i = first, last, ROW do
    local limit, state, cost = rows[i], rows[i + 2], rows[i + 3]
    local algorithm = limit.algorithm
    if admitted > 0 and cost > 0 and limit.role ~= ROLE_CHECK_ONLY then
      local tokens = algorithm.hold and 1 or cost * admitted -- A call takes one slot, whatever it costs.
      algorithm.charge(limit, state, now, tokens * weight, answer[i + 2])
    end
    if answer[i] < calls then
      local rounding = algorithm.always_queues and 0 or weight - 1
      answer[i + 2] = algorithm.retry_at(limit, state, now, cost * weight - rounding)
    end
  end
end

local function lease(limit, state, now, wanted, nodes)
  local algorithm = limit.algorithm
  local room = algorithm.room(limit, state)
  local tokens = max(0, floor(min(wanted, limit.tokens * MAX_LEASED_SHARE / nodes, room / (2 * nodes))))
  if tokens > 0 then
    algorithm.charge(limit, state, now, tokens, now)
  end
  return tokens, room - tokens, min(algorithm.bucket_end(limit, now), now + MAX_LEASE_MS)
end

local function decide(rows, adjustments, leases, now, weight)
  local size, answer = #rows, {}
  for i = 1, size, ROW do
    catch_up(rows[i], rows[i + 2], now)
  end

  local first, leases_from = adjustments * ROW + 1, size - leases * ROW + 1
  for i = 1, first - 1, ROW do
    adjust(rows[i], rows[i + 2], now, rows[i + 3] * weight, rows[i + 4], weight)
    answer[i], answer[i + 1], answer[i + 2], answer[i + 3], answer[i + 4] = 0, 0, 0, 0, 0
  end
  for last = first, leases_from - 1, ROW do
    if rows[last + 4] ~= MORE then
      ask(rows, first, last, now, weight, answer)
      first = last + ROW
    end
  end
  for i = leases_from, size, ROW do
    local tokens, room, ends = lease(rows[i], rows[i + 2], now, rows[i + 3], rows[i + 4])
    answer[i], answer[i + 1], answer[i + 2], answer[i + 3], answer[i + 4] = tokens, room, ends, 0, 0
  end

  for i = 1, size, ROW do
    local limit = rows[i]
    answer[i + 3] = limit.algorithm.empty_at(limit, rows[i + 2], now)
  end
  return answer
end
