"""Time whole processes, as a user would meet them."""

import os
import subprocess
import time
from statistics import median


def measured(command, allowed=(0,)):
    """The wall seconds, CPU seconds and peak megabytes of a command."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in allowed:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def timed(command, repeats=1, allowed=(0,)):
    """The median wall seconds and the peak megabytes of a command."""
    seconds, _, megabytes = zip(*(measured(command, allowed) for _ in range(repeats)), strict=True)
    return median(seconds), max(megabytes)
