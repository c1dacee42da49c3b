-- The entry points for a node's own Lua runtime. The node keeps the states and passes them in.
local MOST_RETURN_VALUES = 4000

return new_limit, function(rows, adjustments, leases, now, weight)
  local answer = decide(rows, adjustments, leases, now, weight)
  if #answer > MOST_RETURN_VALUES then
    return answer
  end
  return unpack(answer) -- Far quicker for Python to read than a table.
end
