-- Add a rule version and make it the newest, unless anything was published since the caller looked.
-- KEYS: the index, and the namespace's versions.
-- ARGV: format, expected revision, namespace, expected head, new head, number, record, body, kept, channel.
local index, versions = KEYS[1], KEYS[2]
local format, revision, namespace, expected_head, head, number, record, body, kept, channel = unpack(ARGV)

local found = redis.call("HMGET", index, "revision", "head:" .. namespace)
if (found[1] or "0") ~= revision or (found[2] or "") ~= expected_head then
  return 0
end

-- Redis refuses a script for lack of memory only at its first write, so this is all or nothing.
redis.call("HSET", versions, number, record, number .. ":body", body)
redis.call("HSET", index, "format", format, "revision", revision + 1, "head:" .. namespace, head)
for _, field in ipairs(redis.call("HKEYS", versions)) do
  if tonumber(string.match(field, "^%d+")) <= number - kept then
    redis.call("HDEL", versions, field)
  end
end
redis.pcall("PUBLISH", channel, cmsgpack.pack({ "rules" })) -- Nodes also poll, so an ACL may forbid this.
return 1
