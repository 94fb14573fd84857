"""The seccomp filter: an allowlist of system calls, as a classic BPF program."""

import errno
import struct

MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""The column in the tables below, and the kernel's AUDIT_ARCH value."""

FREE: dict[str, tuple[int, int | None]] = {
    "read": (0, 63),
    "write": (1, 64),
    "readv": (19, 65),
    "writev": (20, 66),
    "pread64": (17, 67),
    "lseek": (8, 62),
    "close": (3, 57),
    "dup": (32, 23),
    "dup2": (33, None),
    "dup3": (292, 24),
    "recvmsg": (47, 212),
    "poll": (7, None),
    "ppoll": (271, 73),
    "select": (23, None),
    "pselect6": (270, 72),
    "mmap": (9, 222),
    "munmap": (11, 215),
    "mremap": (25, 216),
    "mprotect": (10, 226),
    "brk": (12, 214),
    "futex": (202, 98),
    "fstat": (5, 80),
    "stat": (4, None),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "getdents64": (217, 61),
    "getcwd": (79, 17),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "sigaltstack": (131, 132),
    "restart_syscall": (219, 128),
    "setitimer": (38, 103),
    "getitimer": (36, 102),
    "alarm": (37, None),
    "clock_gettime": (228, 113),
    "clock_getres": (229, 114),
    "gettimeofday": (96, 169),
    "clock_nanosleep": (230, 115),
    "nanosleep": (35, 101),
    "times": (100, 153),
    "getrusage": (98, 165),
    "getrandom": (318, 278),
    "getpid": (39, 172),
    "gettid": (186, 178),
    "getuid": (102, 174),
    "geteuid": (107, 175),
    "getgid": (104, 176),
    "getegid": (108, 177),
    "uname": (63, 160),
    "sched_yield": (24, 124),
    "sched_getaffinity": (204, 123),
    "set_robust_list": (273, 99),
    "rseq": (334, 293),
    "exit": (60, 93),
    "exit_group": (231, 94),
}
GUARDED = {
    "openat": (257, 56),
    "clone": (56, 220),
    "clone3": (435, 435),
    "prlimit64": (302, 261),
    "fcntl": (72, 25),
    "ioctl": (16, 29),
    "madvise": (28, 233),
}

_LOAD, _EQUALS, _ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_Instruction = tuple[int, int, int, int]  # operation, jump if true, jump if false, operand
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_DENY = (_RETURN, 0, 0, 0x50000 | errno.EPERM)
_ABSENT = (_RETURN, 0, 0, 0x50000 | errno.ENOSYS)
_KILL = (_RETURN, 0, 0, 0x80000000)
_WRITING = 0o3 | 0o100 | 0o1000 | 0o2000 | 0o20000000  # access mode, O_CREAT, O_TRUNC, O_APPEND, O_TMPFILE
_CLONE_THREAD = 0x10000


def program(machine: str, *, may_open: bool) -> bytes:
    """The filter for a machine. Without `may_open`, no file can be opened even to read."""
    column, architecture = MACHINES[machine]
    rules = {
        "openat": [_argument(2), (_ANY_BIT, 0, 1, _WRITING), _DENY, _ALLOW] if may_open else [_DENY],
        "clone": [_argument(0), (_ANY_BIT, 1, 0, _CLONE_THREAD), _DENY, _ALLOW],
        "clone3": [_ABSENT],  # a filter cannot read its flags, and libc then falls back to clone
        # Only to read a limit: both halves of the pointer to a new one must be zero.
        "prlimit64": [
            _argument(2),
            (_EQUALS, 0, 2, 0),
            _argument(2, half=1),
            (_EQUALS, 1, 0, 0),
            _DENY,
            _ALLOW,
        ],
        "fcntl": _one_of(1, [0, 1, 2, 3, 1030]),  # F_DUPFD, F_GETFD, F_SETFD, F_GETFL, F_DUPFD_CLOEXEC
        "ioctl": _one_of(1, [0x5401, 0x5450, 0x5451]),  # TCGETS, FIONCLEX, FIOCLEX
        "madvise": _one_of(2, [4, 8, 14]),  # MADV_DONTNEED, MADV_FREE, MADV_HUGEPAGE
    }
    code = [(_LOAD, 0, 0, 4), (_EQUALS, 1, 0, architecture), _KILL, (_LOAD, 0, 0, 0)]
    for name, rule in rules.items():
        code += [(_EQUALS, 0, len(rule), GUARDED[name][column]), *rule]
    code += _allow([number for numbers in FREE.values() if (number := numbers[column]) is not None])
    return b"".join(struct.pack("HBBI", *instruction) for instruction in code)


def _argument(index: int, half: int = 0) -> _Instruction:
    return (_LOAD, 0, 0, 16 + 8 * index + 4 * half)


def _one_of(index: int, values: list[int]) -> list[_Instruction]:
    return [_argument(index), *_allow(values)]


def _allow(values: list[int]) -> list[_Instruction]:
    return [*((_EQUALS, len(values) - i, 0, value) for i, value in enumerate(values)), _DENY, _ALLOW]
