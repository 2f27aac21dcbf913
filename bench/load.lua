-- A wrk script that sends prepared requests in turn, and counts the replies by status.
-- Arguments: a file of requests, each ended by a zero byte; how many good replies to stop at, or 0;
-- and optionally a mark in every request, to replace with a counter.

local requests, ends, total, sent, enough, counter = {}, {}, 0, 0, 0, nil
local thread
good, shed, full, other = 0, 0, 0, 0

function setup(only_thread)
  thread = only_thread
end

function init(args)
  local mark = args[3]
  for request in io.open(args[1], "rb"):read("*a"):gmatch("%Z+") do
    total = total + 1
    requests[total] = request
    if mark then
      local first, last = request:find(mark, 1, true)
      requests[total], ends[total] = request:sub(1, first - 1), request:sub(last + 1)
    end
  end
  enough, counter = tonumber(args[2]), mark and "%s%0" .. #mark .. "d%s"
end

function request()
  local place = sent % total + 1
  sent = sent + 1
  return counter and counter:format(requests[place], sent, ends[place]) or requests[place]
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
