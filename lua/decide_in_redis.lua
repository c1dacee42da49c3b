-- Decide one batch in Redis: load states, decide, save. Redis turns a script away at its first write or not
-- at all, so a call that it refuses has charged nothing.
--
-- KEYS has each hash's key, followed by its older key if it has one.
-- ARGV[1] is MessagePack: the limits' specs, the crowds, the rows, the numbers of adjustments and leases,
-- and the hashes to free if they have ended.
-- A hash is given as the number of its key, negated if it has an older one.
--   a crowd  arrives as: limit number, hash, fields, costs
--   a row    arrives as: limit number, hash, field, tokens, detail
--            or, if an earlier row has the same counter: limit number, REPEATED, the cells before that row, ...
-- The reply is MessagePack too: the time; for each crowd, what is left of each value, the packed states and
-- when they are all empty; and the answer to the rows, with each row's packed state in its last column.
local REPEATED = 0

local time = call("TIME")
local now = time[1] * 1000 + time[2] / 1000
local limits, crowds, rows, adjustments, leases, to_tidy = unpack((decode(ARGV[1])))

local function keys_of(hash)
  if hash > 0 then
    return KEYS[hash]
  end
  return KEYS[-hash], KEYS[1 - hash]
end

local function unpacked(packed)
  return packed and { decode(packed) } or { nil, nil, nil, nil, nil } -- Room for a window's first state.
end

local function serve_crowd(limit, hash, fields, costs)
  local key, older_key = keys_of(hash)
  local states, header = load_states(key, older_key, fields, now)
  local writes, count, needed = { nil, nil }, 0, now
  local remainders = costs -- Each takes its cost's place, which spares a table.
  for i = 1, #fields do
    local state = unpacked(states[i])
    local left, empty_at = decide_plainly(limit, state, now, costs[i])
    remainders[i] = left
    if empty_at > now or states[i] then -- A refusal creates nothing.
      local packed = encode(unpack(state))
      states[i], writes[count + 1], writes[count + 2], count = packed, fields[i], packed, count + 2
      needed = empty_at > needed and empty_at or needed
    end
  end
  if count > 0 then
    save_states(key, older_key, header, writes, needed, now)
  end
  return { remainders, states, needed }
end

-- Turn each row into: limit, where the first row of its counter starts if that is another, state, tokens, detail.
-- Return the hashes that the states came from.
local function load_rows()
  local groups = {} -- For each hash: its fields, and where the row of each starts.
  for i = 1, #rows, ROW do
    local hash = rows[i + 1]
    local group = groups[hash]
    if group then
      local count = #group.fields + 1
      group.fields[count], group.starts[count] = rows[i + 2], i
    elseif hash ~= REPEATED then
      groups[hash] = { fields = { rows[i + 2], nil }, starts = { i }, found = false, header = false }
    end
  end
  for hash, group in pairs(groups) do
    local starts, key, older_key = group.starts, keys_of(hash)
    group.found, group.header = load_states(key, older_key, group.fields, now)
    for n = 1, #starts do
      rows[starts[n] + 2] = unpacked(group.found[n])
    end
  end
  for i = 1, #rows, ROW do
    local first = rows[i + 1] == REPEATED and rows[i + 2] + 1
    rows[i], rows[i + 1], rows[i + 2] = limits[rows[i]], first, rows[(first or i) + 2]
  end
  return groups
end

local function save_rows(groups, answer)
  for i = 1, #rows, ROW do
    local first = rows[i + 1]
    answer[i + 4] = first and answer[first + 4] or encode(unpack(rows[i + 2]))
    if first and answer[i + 3] > answer[first + 3] then -- Two versions of a rule can differ on this.
      answer[first + 3] = answer[i + 3]
    end
  end
  for hash, group in pairs(groups) do
    local fields, starts, writes, count, needed = group.fields, group.starts, { nil, nil }, 0, now
    for n = 1, #fields do
      local empty_at = answer[starts[n] + 3]
      if empty_at > now or group.found[n] then -- A refusal creates nothing.
        writes[count + 1], writes[count + 2], count = fields[n], answer[starts[n] + 4], count + 2
        needed = empty_at > needed and empty_at or needed
      end
    end
    if count > 0 then
      local key, older_key = keys_of(hash)
      save_states(key, older_key, group.header, writes, needed, now)
    end
  end
end

local function serve_rows()
  local groups = load_rows()
  local answer = decide(rows, adjustments, leases, now, 1)
  save_rows(groups, answer)
  return answer
end

for i = 1, #limits do
  limits[i] = new_limit(limits[i])
end
for _, hash in ipairs(to_tidy) do
  local key, older_key = keys_of(hash)
  load_states(key, older_key, {}, now)
end
for i, crowd in ipairs(crowds) do
  crowds[i] = serve_crowd(limits[crowd[1]], crowd[2], crowd[3], crowd[4])
end
return encode({ now, crowds, rows[1] and serve_rows() or rows })
