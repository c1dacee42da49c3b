-- What every algorithm shares. Times are epoch milliseconds.
--
-- An algorithm is a table of functions of a limit and a state, with no clock and no storage of its own.
-- A state is an array of numbers. The first is the time it was last advanced to, and the rest are
-- relative to that time, so a clock that steps back earns nothing and blocks nothing.
--
--   prepare(limit)                           derive limit.tokens, the most that can be free, and the like
--   advance(limit, state, now)               bring a state, which may be new, up to now
--   room(limit, state)                       tokens that can be taken without waiting
--   queue(limit, state, now, cost)           optional: when a cost that has no room could be admitted
--   charge(limit, state, now, tokens, at)    count tokens admitted at `at`
--   give_back(limit, state, now, tokens, at) undo a charge; with ANY_TIME, the newest ones
--   forgive(limit, state)                    optional: drop what an outage left beyond a full counter
--   retry_at(limit, state, now, cost)        when a refused cost will fit, or NEVER
--   empty_at(limit, state, now)              when the state can be forgotten
--   bucket_end(limit, now)                   optional, for leases: until when a charge counts as made now
local ceil, floor, max, min = math.ceil, math.floor, math.max, math.min

local NEVER, ANY_TIME = -1, 0
local EPSILON = 1e-7 -- So that 0.29 * 100 counts as 29.

local function whole_tokens(count)
  return count > 0 and max(1, floor(count + EPSILON)) or 0
end
