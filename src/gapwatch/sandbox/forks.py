"""A fork server and its children, as the host sees them."""

import json
import os
import platform
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from gapwatch.errors import GapwatchError
from gapwatch.sandbox.inside import wire
from gapwatch.sandbox.inside.syscalls import MACHINES

PACKAGES = ("numpy", "sortedcontainers")
"""What a solution may import besides the standard library, where it is installed."""

_START = """
import sys
sys.path.append(sys.argv[1])
from inside.server import main
sys.path.pop()
main(sys.argv[2])
"""
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    # Each malloc arena and BLAS thread reserves address space, which is what the memory limit counts.
    "MALLOC_ARENA_MAX": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class NoIsolation(GapwatchError):
    """Model-written code cannot be confined here, so none is run."""

    def __str__(self) -> str:
        return (
            f"Cannot run solutions safely here: {self.args[0]}. Use 64-bit Python on x86-64 or arm64 Linux "
            "with seccomp, such as a Docker container or a virtual machine, or verify with a callable or a "
            "file of labels."
        )


@dataclass(frozen=True)
class Child:
    pid: int
    channel: socket.socket


@cache
def packages() -> list[str]:
    """The folders of the PACKAGES that are installed, with the libraries that their wheels bundle."""
    homes = [Path(spec.origin).parent for name in PACKAGES if (spec := find_spec(name)) and spec.origin]
    return [str(path) for home in homes for path in (home, home.with_suffix(".libs")) if path.is_dir()]


class ForkServer:
    """A fresh interpreter that forks confined children. For one thread at a time."""

    def __init__(self, *, landlock: bool = True) -> None:
        if sys.platform != "linux" or platform.machine() not in MACHINES or sys.maxsize < 2**32:
            raise NoIsolation(f"there is no sandbox for {platform.system()} on {platform.machine()}")
        settings = json.dumps({"packages": packages(), "landlock": landlock})
        # Some builds of Python find their own library through this variable.
        libraries = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-s", "-P", "-c", _START, str(Path(__file__).parent), settings],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=_ENVIRONMENT | libraries,
                cwd="/",
                start_new_session=True,
            )
        try:
            guards, readable = wire.receive(self._control.fileno())
        except (EOFError, OSError):
            raise NoIsolation(f"the fork server did not start ({self.close()})") from None
        self.guards: str = guards
        self.readable: list[str] = readable

    def fork(
        self, role: str, cpu_seconds: int | None, megabytes: int, streams: tuple[int, ...] = ()
    ) -> Child:
        """Start a "solution" or a "tester". `streams` become its standard input and output."""
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                request = json.dumps([role, cpu_seconds, megabytes]).encode()
                socket.send_fds(self._control, [request], [theirs.fileno(), *streams])
                return Child(wire.receive(self._control.fileno()), ours)
            except BaseException:
                ours.close()
                raise

    def end(self, child: Child) -> tuple[int, float]:
        """Kill a child if it still runs. Returns its exit code (a signal, negated) and its CPU seconds."""
        with child.channel:
            self._control.sendall(json.dumps(["end", child.pid]).encode())
            code, seconds = wire.receive(self._control.fileno())
        return code, seconds

    def interrupt(self) -> None:
        """End the server and its children. Any thread may call this."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)

    def close(self) -> str:
        """Wait for the server and its children to end. Returns the last line of its error output."""
        self.interrupt()
        self._control.close()
        return self._process.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
