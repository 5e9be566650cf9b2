-- Given a number of routes, it calls each in turn, and no URL twice. Otherwise no Lua runs while the load does.
function init(arguments)
  local routes, sent = tonumber(arguments[1]), 0
  if routes > 0 then
    local template = wrk.format(nil, "/r%d/%d")
    request = function()
      sent = sent + 1
      return template:format(sent % routes, sent)
    end
  end
end

-- Prints wrk's totals as one line of JSON.
function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "microseconds": %d, "p99": %d, "bad_status": %d, "broken": %d}',
    summary.requests, summary.duration, latency:percentile(99), errors.status,
    errors.connect + errors.read + errors.write + errors.timeout))
end
