import subprocess
import sys

import pytest

# The work ends only if the wait for it is interrupted.
SCRIPT = """
import os, signal, threading, time
import polars
from gapwatch.parallel import ordered_map, read_ahead

released = threading.Event()
signal.signal(signal.SIGINT, lambda *_: released.set())
signal.siginterrupt(signal.SIGINT, False)  # as Polars has it

def work(_):
    time.sleep(0.1)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    return released.wait(10)

"""


@pytest.mark.parametrize(
    "wait",
    [
        "assert next(ordered_map(work, [0], 1))",
        "with read_ahead(map(work, [0]), 1) as items: assert next(items)",
    ],
)
def test_ctrl_c_is_heard_during_a_wait(wait):
    subprocess.run([sys.executable, "-c", SCRIPT + wait], check=True)
