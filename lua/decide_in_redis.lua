-- Decide one batch in Redis: load every state, decide, save. No write comes before the last read, so a
-- call that Redis refuses has charged nothing.
--
-- ARGV[1] is MessagePack: the limits' specs, each table's number of keys, the rows, and the numbers of
-- adjustments and leases. A row arrives as: limit number, table number, field, tokens, detail.
-- The reply is MessagePack too: the time, and the answer with each row's packed state in its last column.
--
-- A table is a hash of field -> state, packed as little-endian doubles. Fields cannot expire one by one,
-- so a table of many values has a second key: from time to time the hash is renamed to that, where it
-- lives until its last state is empty, while the values still in use move to a fresh one.
local call, pack, unpack_doubles, unpack = redis.call, struct.pack, struct.unpack, unpack

local HEADER, HEADER_FORMAT = "~", "<ddd" -- When the hash was born, when it ends, when the older one ends.
local GRACE_MS = 500
local LONGEST_LIFE_MS = 20 * 365 * 86400000 -- An absurd debt would outlast what PEXPIREAT accepts.

local formats = { "<d", "<dd", "<ddd", "<dddd" }
local function doubles(count)
  formats[count] = "<" .. string.rep("d", count)
  return formats[count]
end

-- Return the packed state of each of the table's fields, in their order, or false where there is none.
local function load(hash, now)
  local fields = hash.fields
  local found = call("HMGET", hash.key, unpack(fields))
  if found[1] then
    hash.born, hash.ends, hash.older_ends = unpack_doubles(HEADER_FORMAT, found[1])
  end
  if hash.older_ends > now then
    local missing, count = {}, 0
    for i = 2, #fields do
      if not found[i] then
        count = count + 1
        missing[count] = fields[i]
      end
    end
    if count > 0 then
      local older = call("HMGET", hash.older_key, unpack(missing))
      for i = #fields, 2, -1 do
        if not found[i] then
          found[i], count = older[count], count - 1
        end
      end
    end
  end
  return found
end

local function save(hash, writes, needed, now)
  local turns_over = hash.older_key
    and hash.ends > 0
    and hash.older_ends <= now
    and now - hash.born > max(needed - now, GRACE_MS)
  if turns_over then
    call("UNLINK", hash.older_key) -- Frees it in the background, which RENAME would not.
    call("RENAME", hash.key, hash.older_key)
    hash.born, hash.older_ends = now, hash.ends
  end
  local extends = turns_over or needed > hash.ends
  if extends then
    hash.ends = max(hash.ends, needed + GRACE_MS)
    writes[#writes + 1] = HEADER
    writes[#writes + 1] = pack(HEADER_FORMAT, hash.born, hash.ends, hash.older_ends)
  end
  call("HSET", hash.key, unpack(writes))
  if extends then
    call("PEXPIREAT", hash.key, string.format("%.0f", hash.ends + GRACE_MS))
  end
end

local time = call("TIME")
local now = time[1] * 1000 + time[2] / 1000
local limits, hashes, rows, adjustments, leases = unpack((cmsgpack.unpack(ARGV[1])))

for i = 1, #limits do
  limits[i] = new_limit(limits[i])
end
local key = 1
for i = 1, #hashes do
  local keys = hashes[i]
  hashes[i] = {
    key = KEYS[key],
    older_key = keys == 2 and KEYS[key + 1],
    fields = { HEADER, nil },
    rows = { 0, nil }, -- Where each field's row starts.
    born = now,
    ends = 0,
    older_ends = 0,
  }
  key = key + keys
end

for i = 1, #rows, ROW do
  local hash = hashes[rows[i + 1]]
  local count = #hash.fields + 1
  rows[i], hash.fields[count], hash.rows[count] = limits[rows[i]], rows[i + 2], i
end

for _, hash in ipairs(hashes) do
  local fields, starts, found, states = hash.fields, hash.rows, load(hash, now), {}
  for n = 2, #fields do
    local state, packed = states[fields[n]], found[n]
    if not state then
      if packed then
        local count = #packed / 8
        state = { unpack_doubles(formats[count] or doubles(count), packed) }
        state[count + 1] = nil
      else
        state = { nil, nil, nil } -- Room for a window's first state.
      end
      states[fields[n]] = state
    end
    rows[starts[n] + 1], rows[starts[n] + 2] = packed, state
  end
end

local answer = decide(rows, adjustments, leases, now, 1)

for _, hash in ipairs(hashes) do
  local fields, starts, writes, count, needed = hash.fields, hash.rows, { nil, nil }, 0, now
  for n = 2, #fields do
    local i = starts[n]
    local state, empty_at = rows[i + 2], answer[i + 3]
    local packed = pack(formats[#state] or doubles(#state), unpack(state))
    answer[i + 4] = packed
    if empty_at > now or rows[i + 1] then -- A refusal creates nothing.
      writes[count + 1], writes[count + 2], count = fields[n], packed, count + 2
      needed = empty_at > needed and empty_at or needed
    end
  end
  if count > 0 then
    save(hash, writes, ceil(min(needed, now + LONGEST_LIFE_MS)), now)
  end
end

return cmsgpack.pack({ now, answer })
