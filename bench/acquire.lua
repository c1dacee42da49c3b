-- For wrk: POST to acquire. With the argument "values", every request has a value of its own.
wrk.method = "POST"
wrk.body = '{"resource": "busy"}'

function init(args)
  if args[1] == "values" then
    local serial = os.time() * 1e6 % 1e12
    request = function()
      serial = serial + 1
      return wrk.format(nil, nil, nil, string.format('{"resource": "values", "args": ["%.0f"]}', serial))
    end
  end
end
