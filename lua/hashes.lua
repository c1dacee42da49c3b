-- Where Redis keeps states: in hashes of field -> state, each state a run of MessagePack numbers.
--
-- Fields cannot expire one by one, so a hash of many values has a second key. From time to time the hash is
-- renamed to that, where it lives until its last state is empty, while the values in use move to a fresh one.
local call, encode, decode, unpack = redis.call, cmsgpack.pack, cmsgpack.unpack, unpack

local HEADER = "~" -- The field that says when the hash was born, when it ends, and when the older one ends.
local GRACE_MS = 500 -- A hash ends this long after it must, so that few calls have to extend it.
local LINGER_MS = 1000 -- It expires this long after that, if no call has come by to free it.
local LONGEST_LIFE_MS = 20 * 365 * 86400000 -- An absurd debt would outlast what PEXPIREAT accepts.

-- Return the packed state of each of the fields, or false where there is none; and the header.
-- Free either generation if it has ended.
local function load_states(key, older_key, fields, now)
  local count = #fields
  fields[count + 1] = HEADER
  local found = call("HMGET", key, unpack(fields))
  local header = found[count + 1] and { decode(found[count + 1]) } or { floor(now), 0, 0 }
  fields[count + 1], found[count + 1] = nil, nil
  -- Expiry and RENAME free a hash in one long step, and UNLINK in the background.
  local ends, older_ends = header[2], header[3]
  if older_key and ends > 0 and ends <= now then
    call("UNLINK", key, older_key)
    header = { floor(now), 0, 0 }
  elseif older_ends <= now and now <= older_ends + LINGER_MS then
    call("UNLINK", older_key)
  elseif older_ends > now then
    local missing, misses = { nil }, 0
    for i = 1, count do
      if not found[i] then
        misses = misses + 1
        missing[misses] = fields[i]
      end
    end
    if misses > 0 then
      local older = call("HMGET", older_key, unpack(missing))
      for i = count, 1, -1 do
        if not found[i] then
          found[i], misses = older[misses], misses - 1
        end
      end
    end
  end
  return found, header
end

-- `writes` holds fields and packed states in turn, all of which are empty by the time `needed`.
local function save_states(key, older_key, header, writes, needed, now)
  local born, ends, older_ends = header[1], header[2], header[3]
  local turns_over = older_key and ends > 0 and older_ends <= now and now - born > max(needed - now, GRACE_MS)
  if not turns_over and needed <= ends then
    return call("HSET", key, unpack(writes))
  end
  if turns_over then
    call("RENAME", key, older_key)
    born, older_ends = floor(now), ends
  end
  ends = max(ends, ceil(min(needed, now + LONGEST_LIFE_MS)) + GRACE_MS)
  call("HSET", key, HEADER, encode(born, ends, older_ends), unpack(writes))
  call("PEXPIREAT", key, string.format("%.0f", ends + LINGER_MS))
end
