-- A wrk script that sends prepared requests in turn, and counts the replies by status.
-- Arguments: a file of requests, each ended by a zero byte; how many good replies to stop at, or 0;
-- and optionally a mark in the requests to replace with a counter.

local requests, total, sent, enough, mark = {}, 0, 0, 0, nil
local thread
good, shed, full, other = 0, 0, 0, 0

function setup(only_thread)
  thread = only_thread
end

function init(args)
  for request in io.open(args[1], "rb"):read("*a"):gmatch("%Z+") do
    total = total + 1
    requests[total] = request
  end
  enough, mark = tonumber(args[2]), args[3]
end

function request()
  local text = requests[sent % total + 1]
  sent = sent + 1
  return mark and (text:gsub(mark, string.format("%0" .. #mark .. "d", sent), 1)) or text
end

function response(status)
  if status == 200 then good = good + 1
  elseif status == 429 then shed = shed + 1
  elseif status == 507 then full = full + 1
  else other = other + 1 end
  if good == enough then
    print(string.format('\n{"good": %d}', good))
    os.exit(0)
  end
end

function done(summary, latency)
  print(string.format(
    '\n{"good": %d, "shed": %d, "full": %d, "other": %d, "seconds": %f, "median_ms": %f, "p99_ms": %f}',
    thread:get("good"), thread:get("shed"), thread:get("full"), thread:get("other"), summary.duration / 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000))
end
