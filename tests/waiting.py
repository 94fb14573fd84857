"""Wait for a condition, and never for a length of time: `from waiting import until`."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

PATIENCE_S = 120
BACKGROUND = []
"""Futures whose failure ends any wait at once."""


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "what the test waited for never came"
        for future in BACKGROUND:
            if future.done():
                future.result()
        time.sleep(0.05)
    return found


def in_background(stack, function, **options):
    """Run it on a thread until `stack` closes. What this returns stops it sooner, and gives its result."""
    stop = threading.Event()
    future = stack.enter_context(ThreadPoolExecutor(1)).submit(function, stop=stop, **options)

    def finish():
        stop.set()
        return future.result()

    BACKGROUND.append(future)
    stack.callback(BACKGROUND.remove, future)
    stack.callback(finish)
    return finish
