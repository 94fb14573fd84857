"""Take away a process's rights for good. The rules are built once, and each child applies them."""

import ctypes
import os
import resource
import signal
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from . import syscalls

STACK_BYTES = 120 << 20  # Linux leaves 128 MB below the stack, whatever the limit was at exec
OUTPUT_BYTES = 64 << 20

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_READ_FILE, _READ_DIR, _ALL_OF_ABI_1 = 1 << 2, 1 << 3, (1 << 13) - 1
_SET_PDEATHSIG, _SET_DUMPABLE, _SET_SECCOMP, _SET_NO_NEW_PRIVS = 1, 4, 22, 38

_libc = ctypes.CDLL(None, use_errno=True)
_syscall, _prctl = _libc.syscall, _libc.prctl
_syscall.argtypes = _prctl.argtypes = [ctypes.c_long] * 5


class Guards:
    def __init__(self, packages: list[str], *, landlock: bool) -> None:
        self.parent = os.getpid()
        self.ruleset: int | None = None
        self.readable: list[str] = []
        if landlock and _syscall(_CREATE_RULESET, 0, 0, 1, 0) >= 1:
            self.readable = sorted(
                {os.path.realpath(path) for path in [*_python_files(), *map(Path, packages)]}
            )
            self.ruleset = _ruleset(self.readable)
        self.name = "seccomp" if self.ruleset is None else "landlock+seccomp"
        code = syscalls.program(os.uname().machine, may_open=self.ruleset is not None)
        self._code = ctypes.create_string_buffer(code)
        self._filter = (ctypes.c_ulong * 2)(len(code) // 8, ctypes.addressof(self._code))

    def apply(self, cpu_seconds: int | None, megabytes: int) -> None:
        """Confine this process, or raise OSError."""
        _checked(_prctl(_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0), "prctl")
        if os.getppid() != self.parent:
            raise OSError("the fork server has ended")
        if cpu_seconds is not None:
            _limit(resource.RLIMIT_CPU, cpu_seconds, spare=1)  # SIGXCPU first, which names the cause
        _limit(resource.RLIMIT_AS, megabytes << 20)
        _limit(resource.RLIMIT_STACK, STACK_BYTES)
        _limit(resource.RLIMIT_FSIZE, OUTPUT_BYTES)
        _limit(resource.RLIMIT_NOFILE, 64)
        _limit(resource.RLIMIT_CORE, 0)
        _checked(_prctl(_SET_DUMPABLE, 0, 0, 0, 0), "prctl")  # a piped core handler ignores the limit
        _checked(_prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs")
        if self.ruleset is not None:
            _checked(_syscall(_RESTRICT_SELF, self.ruleset, 0, 0, 0), "Landlock")
            os.close(self.ruleset)
        _checked(_prctl(_SET_SECCOMP, 2, ctypes.addressof(self._filter), 0, 0), "seccomp")


def _checked(result: int, what: str) -> int:
    if result < 0:
        raise OSError(f"{what}: {os.strerror(ctypes.get_errno())}")
    return result


def _limit(kind: int, value: int, spare: int = 0) -> None:
    _, hard = resource.getrlimit(kind)
    most = sys.maxsize if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(kind, (min(value, most), min(value + spare, most)))


def _python_files() -> Iterator[Path]:
    """The standard library and the shared libraries that it loads, but no installed package."""
    yield from map(Path, ["/dev/null", "/dev/urandom", "/etc/ld.so.cache"])
    for entry in Path(os.__file__).parent.iterdir():
        if entry.name not in ("site-packages", "dist-packages", "test"):
            yield entry
    mapped = (Path(line.split(None, 5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines())
    folders = {path.parent for path in mapped if path.name.startswith("lib") and ".so" in path.name}
    for folder in {*folders, Path(sys.base_prefix, "lib")}:
        if folder.parent == Path("/usr/lib") and "-linux-" in folder.name:
            yield folder  # one rule in place of a thousand, which every child would have to copy
        else:
            yield from (path for path in folder.glob("lib*.so*") if path.is_file())


def _ruleset(readable: list[str]) -> int:
    handled = ctypes.c_uint64(_ALL_OF_ABI_1)
    ruleset = _checked(_syscall(_CREATE_RULESET, ctypes.addressof(handled), 8, 0, 0), "Landlock")
    rights = dict.fromkeys(readable, _READ_FILE | _READ_DIR) | {str(Path(os.__file__).parent): _READ_DIR}
    for path, access in rights.items():
        try:
            fd = os.open(path, os.O_PATH)
        except OSError:
            continue
        rule = (ctypes.c_uint64 * 2)(access if stat.S_ISDIR(os.fstat(fd).st_mode) else _READ_FILE, fd)
        _checked(_syscall(_ADD_RULE, ruleset, 1, ctypes.addressof(rule), 0), "Landlock")
        os.close(fd)
    return ruleset
