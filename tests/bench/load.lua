-- wrk script: requests for many distinct keys, counting only the replies with status 200.
-- Arguments: a file of whole requests, each ended by a zero byte; a mark in them to replace with a counter.

local requests, total, sent, mark = {}, 0, 0, nil
local threads = {}
good, bad = 0, 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  for request in io.open(args[1], "rb"):read("*a"):gmatch("%Z+") do
    total = total + 1
    requests[total] = request
  end
  mark = args[2]
end

function request()
  sent = sent + 1
  local text = requests[sent % total + 1]
  return mark and (text:gsub(mark, string.format("%0" .. #mark .. "d", sent), 1)) or text
end

function response(status)
  if status == 200 then good = good + 1 else bad = bad + 1 end
end

function done(summary, latency)
  io.write(string.format('\n{"good": %d, "bad": %d, "seconds": %f, "median_ms": %f, "p99_ms": %f}\n',
    threads[1]:get("good"), threads[1]:get("bad"), summary.duration / 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000))
end
