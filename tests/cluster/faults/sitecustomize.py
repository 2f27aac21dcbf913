"""Each fault is set by a variable FAULT_NAME, or while the process runs by the JSON object in FAULT_FILE.

fsync_ms      added to each fsync that Python makes, which leaves out SQLite's
wal_fsync_ms  added only to those of the WAL
fsync_errno   each fsync fails with this error
clock_s       added to the wall clock
free_bytes    what the disk says that it has left
descriptors   how many the process may have open, from its start
"""

import glob
import json
import os
import resource
import shutil
import time

_fsync, _time, _time_ns, _disk_usage = os.fsync, time.time, time.time_ns, shutil.disk_usage
_FILE = os.environ.get("FAULT_FILE")
_faults = {name[6:].lower(): value for name, value in os.environ.items() if name.startswith("FAULT_")}
_read = {}
_read_at = 0.0


def _fault(name):
    global _read, _read_at
    if _FILE and (name != "clock_s" or time.monotonic() - _read_at > 0.1):  # the clock is read all the time
        with open(_FILE) as file:
            _read, _read_at = json.load(file), time.monotonic()
    return float(_read.get(name) or _faults.get(name, 0))


def _delay_ms(descriptor):
    if delay_ms := _fault("wal_fsync_ms"):
        segments = glob.glob(f"{glob.escape(os.path.splitext(_FILE)[0])}/wal/*.wal")
        if any(os.path.samestat(os.fstat(descriptor), os.stat(path)) for path in segments):
            return delay_ms
    return _fault("fsync_ms")


def fsync(descriptor):
    started = time.monotonic()
    # In steps, so that a stall ends when the fault is taken away.
    while (left_s := started + _delay_ms(descriptor) / 1000 - time.monotonic()) > 0:
        time.sleep(min(left_s, 0.05))
    if number := int(_fault("fsync_errno")):
        raise OSError(number, os.strerror(number))
    _fsync(descriptor)


def disk_usage(path):
    usage = _disk_usage(path)
    return usage._replace(free=int(_fault("free_bytes")) or usage.free)


os.fsync, shutil.disk_usage = fsync, disk_usage
if _FILE or "clock_s" in _faults:
    time.time = lambda: _time() + _fault("clock_s")
    time.time_ns = lambda: _time_ns() + int(_fault("clock_s") * 1e9)
if "descriptors" in _faults:
    resource.setrlimit(resource.RLIMIT_NOFILE, [int(_faults["descriptors"])] * 2)
if os.uname().sysname == "Darwin":  # or the node would sync by `fcntl`
    import fcntl

    del fcntl.F_FULLFSYNC
