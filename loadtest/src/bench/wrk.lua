-- Has wrk make the purchases that loadtest makes, and print its figures as one line of JSON.

wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Idempotency-Key"] = "NUMBER___"
wrk.body = '{"buyer":"bNUMBER___","quantity":1}'

function init(args)
  if args[1] ~= "new-buyers" then
    -- With no `request` function, wrk sends prebuilt bytes and never calls Lua: its fastest mode.
    return
  end
  -- Numbers as wide as their placeholder keep the Content-Length true.
  local before, between, after = wrk.format():match("(.*)NUMBER___(.*)NUMBER___(.*)")
  local buyer = 100000000
  request = function()
    buyer = buyer + 1
    return before .. buyer .. between .. buyer .. after
  end
end

function done(summary, latency)
  io.write(string.format('{"requests":%d,"duration_us":%d,"p50_us":%d,"p99_us":%d}\n',
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99)))
end
