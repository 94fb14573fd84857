"""Time whole processes, as a user would meet them."""

import os
import subprocess
import time
from statistics import median


def timed(command, repeats=1, allowed=(0,)):
    """The median wall seconds and the peak megabytes of a command."""
    seconds, megabytes = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if os.waitstatus_to_exitcode(status) not in allowed:
            raise SystemExit(f"{command} failed")
        seconds.append(time.perf_counter() - start)
        megabytes.append(usage.ru_maxrss / 1024)
    return median(seconds), max(megabytes)
