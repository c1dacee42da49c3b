-- Record a node's part in each namespace, and drop the nodes that have fallen silent. Totals are kept
-- up to date by differences, so that a beat costs the same however many nodes there are.
-- KEYS: the index; nodes by deadline; each node's parts; totals by namespace.
-- ARGV: node, its parts (MessagePack: namespace -> {deciding, clients}), life in ms (0 to leave), channel.
-- Returns MessagePack: the data set's id, its beats so far, the node's last, the rules' revision, and the totals.
local index, deadlines, parts, totals = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local node, own_parts, life, channel = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local MOST_DROPPED = 200

local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local changed = false

local function add(packed, sign)
  for namespace, part in pairs(cmsgpack.unpack(packed)) do
    local stored = redis.call("HGET", totals, namespace)
    local deciding, clients = 0, 0
    if stored then
      deciding, clients = unpack((cmsgpack.unpack(stored)))
    end
    deciding, clients = deciding + sign * part[1], clients + sign * part[2]
    if deciding > 0 or clients > 0 then
      redis.call("HSET", totals, namespace, cmsgpack.pack({ deciding, clients }))
    else
      redis.call("HDEL", totals, namespace)
    end
    changed = true
  end
end

local function drop(member)
  local packed = redis.call("HGET", parts, member)
  if packed then
    add(packed, -1)
  end
  redis.call("HDEL", parts, member, member .. ":beat")
  redis.call("ZREM", deadlines, member)
end

-- A new id, fewer beats than before, or an older beat of its own tells a node that Redis has lost data.
local own_beat = tonumber(redis.call("HGET", parts, node .. ":beat")) or 0
redis.call("HSETNX", index, "id", time[1] .. "." .. time[2])
local beats = redis.call("HINCRBY", index, "beats", 1)

for _, silent in ipairs(redis.call("ZRANGEBYSCORE", deadlines, "-inf", now, "LIMIT", 0, MOST_DROPPED)) do
  drop(silent)
end
if life == 0 then
  drop(node)
else
  if redis.call("HGET", parts, node) ~= own_parts then
    drop(node)
    redis.call("HSET", parts, node, own_parts)
    add(own_parts, 1)
  end
  redis.call("HSET", parts, node .. ":beat", beats)
  redis.call("ZADD", deadlines, now + life, node)
  for i = 2, 4 do
    redis.call("PEXPIRE", KEYS[i], life)
  end
end

local all = redis.call("HGETALL", totals)
if changed then
  redis.pcall("PUBLISH", channel, cmsgpack.pack({ "members", beats, all }))
end
local found = redis.call("HMGET", index, "id", "revision")
return cmsgpack.pack({ found[1], beats, own_beat, found[2] or "0", all })
