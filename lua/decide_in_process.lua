-- The entry points for a node's own Lua runtime. The node keeps the states and passes them in.
collectgarbage("setpause", 130) -- By default garbage may grow as large as the live states.

return new_limit, decide, function(adjustments, leases, now, weight, ...)
  return unpack(decide({ ... }, adjustments, leases, now, weight))
end
