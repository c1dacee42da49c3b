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

local formats = {}
local function doubles(count)
  formats[count] = "<" .. string.rep("d", count)
  return formats[count]
end

local function unpacked(packed)
  local count = #packed / 8
  local state = { unpack_doubles(formats[count] or doubles(count), packed) }
  state[count + 1] = nil
  return state
end

local function load(hash, now)
  local fields, states, missing = hash.fields, hash.states, {}
  local found = call("HMGET", hash.key, unpack(fields))
  hash.born, hash.ends, hash.older_ends = now, 0, 0
  if found[1] then
    hash.born, hash.ends, hash.older_ends = unpack_doubles(HEADER_FORMAT, found[1])
  end
  for i = 2, #fields do
    if found[i] then
      states[fields[i]] = unpacked(found[i])
    else
      missing[#missing + 1] = fields[i]
    end
  end
  if missing[1] and hash.older_ends > now then
    found = call("HMGET", hash.older_key, unpack(missing))
    for i = 1, #missing do
      states[missing[i]] = found[i] and unpacked(found[i]) or nil
    end
  end
  for i = 1, #missing do
    if not states[missing[i]] then
      states[missing[i]], hash.new[missing[i]] = {}, true
    end
  end
end

local function save(hash, now)
  local writes, needed = hash.writes, ceil(hash.needed)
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
    fields = { HEADER },
    states = {},
    new = {},
    writes = {},
    needed = now,
    born = 0,
    ends = 0,
    older_ends = 0,
  }
  key = key + keys
end

local size = #rows
for i = 1, size, ROW do
  local hash = hashes[rows[i + 1]]
  local fields = hash.fields
  rows[i], rows[i + 1], fields[#fields + 1] = limits[rows[i]], hash, rows[i + 2]
end
for i = 1, #hashes do
  load(hashes[i], now)
end
local row_fields = {}
for i = 1, size, ROW do
  local field = rows[i + 2]
  row_fields[#row_fields + 1], rows[i + 2] = field, rows[i + 1].states[field]
end

local answer = decide(rows, adjustments, leases, now, 1)

for row = 1, #row_fields do
  local i = (row - 1) * ROW + 1
  local hash, field, state, empty_at = rows[i + 1], row_fields[row], rows[i + 2], answer[i + 3]
  local packed = pack(formats[#state] or doubles(#state), unpack(state))
  answer[i + 4] = packed
  if empty_at > now or not hash.new[field] then -- A refusal creates nothing.
    local writes = hash.writes
    local count = #writes
    writes[count + 1], writes[count + 2] = field, packed
    hash.needed = empty_at > hash.needed and empty_at or hash.needed
  end
end
for i = 1, #hashes do
  if hashes[i].writes[1] then
    save(hashes[i], now)
  end
end

return cmsgpack.pack({ now, answer })
