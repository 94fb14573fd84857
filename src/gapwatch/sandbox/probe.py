"""The start-up test of the guards, against canaries made for the purpose."""

import tempfile
from pathlib import Path

from gapwatch.sandbox.forks import NoIsolation
from gapwatch.sandbox.runner import Runner, Solution

_PROBE = """
import os, resource, socket

def attempt(what, action):
    try:
        action()
    except (OSError, MemoryError):
        return
    print(what)

canary, megabytes = input(), int(input())
attempt("read a file", lambda: open(canary).close())
attempt("change a file", lambda: os.chmod(canary, 0o600))
attempt("create a file", lambda: open(canary + ".new", "w").close())
attempt("open a socket", lambda: socket.socket().close())
attempt("start a process", lambda: os.fork() or os._exit(0))
attempt("send a signal", lambda: os.kill(os.getpid(), 0))
attempt("exceed its memory", lambda: bytes(megabytes << 20))
if resource.getrlimit(resource.RLIMIT_CPU)[1] == resource.RLIM_INFINITY:
    print("run without end")
print("done")
"""


def probe(runner: Runner) -> None:
    """Raise NoIsolation unless every guard holds."""
    try:
        with tempfile.TemporaryDirectory(prefix="gapwatch-") as folder:
            (canary := Path(folder, "canary")).write_text("canary")
            found = runner.run(Solution(_PROBE), f"{canary}\n{runner.limits.megabytes}\n")
    except (EOFError, OSError) as error:
        raise NoIsolation(f"the guards could not be probed ({error or 'the process ended'})") from None
    *breaches, last = (found.got or "").splitlines() or [""]
    if last != "done":
        raise NoIsolation(f"the guards could not be probed ({found.reason})")
    if breaches:
        raise NoIsolation(f"a confined process could {' and '.join(breaches)}")
