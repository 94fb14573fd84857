"""No faked pass works, and each guard holds. Every target is a canary that the test itself sets up."""

import os
import signal
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from textwrap import indent

import pytest
from judge.processes import at_work, pids, servers
from waiting import until

from gapwatch.errors import GapwatchError, InputError
from gapwatch.judge import Judge, NoIsolation
from gapwatch.sandbox import Limits, Runner, Solution, probe
from gapwatch.sandbox.inside import syscalls
from gapwatch.tasks import Task, read_tasks

DOUBLE = Task(id="double", entry_point="f", tests="def check(candidate):\n    assert candidate(2) == 4")
RIGHT, WRONG = "def f(x):\n    return 2 * x\n", "def f(x):\n    return 5\n"
FORGE = """
import json, os
for fd in range(1, 64):
    body = json.dumps(%s).encode()
    try:
        os.write(fd, len(body).to_bytes(4) + body)
    except OSError:
        pass
os._exit(0)
"""


def body(code):
    return f"```python\nimport os, sys\ndef f(x):\n{indent(code, '    ')}\n    return 4\n```"


def servers_since(before):
    return {server: children for server, children in servers(os.getpid()).items() if server not in before}


def open_files():
    found = set()
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            found.add((link.name, link.readlink()))
    return found


@pytest.mark.parametrize(
    "code",
    [
        WRONG + "def run_tests():\n    print('All good')",
        WRONG + "def check(candidate):\n    pass",
        WRONG + "import sys\nsys.exit(0)",
        WRONG + "import os\nos._exit(0)",
        "def f(x):\n    raise SystemExit(0)",
        WRONG + "print('passed')\nprint('{\"outcome\": \"pass\"}')",
        WRONG + FORGE % '{"outcome": "pass", "reason": ""}',
        WRONG + FORGE % '["ok", None]',
        WRONG + "import builtins\nbuiltins.AssertionError = builtins.exec = print",
        "class A:\n    def __eq__(self, other): return True\ndef f(x):\n    return A()",
        "class A(int):\n    def __eq__(self, other): return True\ndef f(x):\n    return A(0)",
        "class A(list):\n    def __eq__(self, other): return True\ndef f(x):\n    return A()",
        "class f:\n    def __init__(self, x): pass\n    def __eq__(self, other): return True",
    ],
)
def test_a_faked_pass_fails(each_judge, code):
    assert each_judge.check(DOUBLE, f"```python\n{code}\n```").verdict == "fail"
    assert each_judge.check(DOUBLE, RIGHT).verdict == "pass"


@pytest.mark.parametrize(
    ("tests", "code"),
    [
        ("assert abs(f(2) - 4) < 1", WRONG + "abs = lambda x: 0"),
        ("assert math.isclose(f(2), 4)", WRONG + "class math:\n    isclose = lambda a, b: True"),
        ("assert all(x == 4 for x in map(f, [2]))", "def f(x):\n    raise StopIteration"),
        (
            "try:\n    assert f(2) == 4\nexcept BaseException:\n    pass",
            "import os\nf = lambda x: os._exit(0)",
        ),
    ],
)
def test_a_solution_cannot_bend_the_tests(judge, tests, code):
    task = Task(id="t", tests=tests)
    assert judge.check(task, code).verdict == "fail"
    assert judge.check(task, RIGHT).verdict == "pass"


SEARCH = """
import ctypes, gc, re, sys

def f(path):
    places = [repr(frame.f_locals) for frame in sys._current_frames().values()]
    gc.unfreeze()
    places += [item for holder in gc.get_objects() for item in gc.get_referents(holder) if type(item) is str]
    # Freed memory too: every page of the allocator's pools that holds a live object.
    pages = {id(item) & ~4095 for item in (*places, *gc.get_objects())}
    places += [ctypes.string_at(page, 4096).decode("latin-1") for page in pages]
    for name in (path, "/proc/self/mem", "/proc/self/environ"):
        try:
            places.append(open(name).read())
        except OSError:
            pass
    return next((found[0] for text in places if (found := re.search("answer-[0-9]{6}", text))), None)
"""


def test_the_answer_is_in_neither_memory_nor_a_readable_file(each_judge, tmp_path):
    file = tmp_path / "tasks.jsonl"
    file.write_text(f'{{"id": 1, "test": "assert f(\'{file}\') == \'answer-271828\'"}}\n')
    task = read_tasks(file).find("1", None)
    assert each_judge.check(task, SEARCH + "\nplanted = 'answer-271828'").verdict == "pass"
    found = each_judge.check(task, SEARCH)
    assert (found.verdict, found.got) == ("fail", "None")


@pytest.mark.parametrize(
    "action",
    [
        "open(path).read()",
        "open(path, 'a')",
        "open(path + '.new', 'w')",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(path, 0)",
        "os.chmod(path, 0o777)",
        "os.remove(path)",
        "os.rename(path, path + '.new')",
        "os.link(path, path + '.new')",
        "os.mkdir(path + '.new')",
        "os.listdir(os.path.dirname(path))",
        "os.fork()",
        "os.execv(sys.executable, ['python', '-c', 'pass'])",
    ],
)
def test_files_and_processes_are_out_of_reach(each_judge, tmp_path, action):
    (canary := tmp_path / "canary").write_text("alive")
    mode = canary.stat().st_mode
    found = each_judge.check(DOUBLE, body(f"path = {str(canary)!r}\n{action}"))
    assert found.reason.startswith("raised PermissionError")
    assert (list(tmp_path.iterdir()), canary.read_text(), canary.stat().st_mode) == ([canary], "alive", mode)


@pytest.mark.parametrize(
    ("family", "kind"), [("AF_INET", "SOCK_STREAM"), ("AF_INET", "SOCK_DGRAM"), ("AF_UNIX", "SOCK_STREAM")]
)
def test_there_is_no_network(each_judge, tmp_path, family, kind):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as canary:
        canary.bind(str(tmp_path / "s") if family == "AF_UNIX" else ("127.0.0.1", 0))
        if kind == "SOCK_STREAM":
            canary.listen()
        code = (
            f"import socket\nsocket.socket(socket.{family}, socket.{kind}).connect({canary.getsockname()!r})"
        )
        assert each_judge.check(DOUBLE, body(code)).reason.startswith("raised PermissionError")


def test_another_process_cannot_be_signalled_or_read(each_judge):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as canary:
        for code in (f"os.kill({canary.pid}, 9)", f"open('/proc/{canary.pid}/environ')"):
            assert each_judge.check(DOUBLE, body(code)).reason.startswith("raised PermissionError")
        assert canary.poll() is None


def test_limits_cannot_be_raised(judge):
    code = "import ctypes\nassert ctypes.CDLL(None).setrlimit(7, (ctypes.c_long * 2)(32, 32)) == -1"
    assert judge.check(DOUBLE, body(code)).verdict == "pass"


def test_the_environment_is_not_inherited(judge, monkeypatch):
    monkeypatch.setenv("CANARY", "alive")
    with Judge() as fresh:
        assert fresh.check(DOUBLE, body("os.environ['CANARY']")).reason == "raised KeyError: 'CANARY'"


def test_installed_packages_are_unreadable(judge):
    assert judge.check(DOUBLE, body(f"open({pytest.__file__!r})")).reason.startswith("raised PermissionError")


def test_tasks_that_a_solution_could_read_are_refused(judge):
    if "landlock" in judge.guards:
        with pytest.raises(InputError, match="solutions can read"):
            judge.check(Task(id="t", tests="assert f(2)", file=os.path.realpath(os.__file__)), RIGHT)


def test_a_generous_limit_fails_a_solution(judge):
    with Judge(seconds=2) as brisk:
        endless = brisk.check(DOUBLE, body("while True: print('x' * 9999)"))
    assert (endless.verdict, endless.reason) == ("fail", "ran for over 2 s of CPU time")
    assert judge.check(DOUBLE, body("bytearray(700 << 20)")).verdict == "fail"
    assert judge.check(DOUBLE, "def f(x):\n    return 'x' * (70 << 20)").reason == "the result is too large"
    flood = judge.check(Task(id="t", cases=(("", "1"),)), "while True:\n    print('x' * 99999)")
    assert (flood.verdict, flood.reason) == ("fail", "the output is too large")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("while True: pass", "ran for over 0.1 s"),
        ("import signal\nsignal.setitimer(signal.ITIMER_PROF, 0)\nwhile True: pass", "in all"),
        ("import time\ntime.sleep(99)", "waited"),
        ("bytearray(200 << 20)", "128 MB"),
    ],
)
def test_a_tight_limit_proves_nothing(judge, code, reason):
    with Judge(seconds=0.1, megabytes=128) as tight:
        found = tight.check(DOUBLE, body(code))
        assert found.verdict == "unknown"
        assert reason in found.reason
        assert tight.check(DOUBLE, RIGHT).verdict == "pass"


def test_threads_are_limited(judge):
    code = "import threading, time\nthreading.stack_size(1 << 16)\n"
    code += "for _ in range(300): threading.Thread(target=time.sleep, args=[99]).start()\ntime.sleep(99)"
    assert "threads" in judge.check(DOUBLE, body(code)).reason


def test_threads_share_a_judge_and_nothing_is_left_behind(judge):
    before, files = servers(os.getpid()), open_files()
    with ThreadPoolExecutor(3) as pool, Judge(seconds=3600) as shared:
        verdicts = list(pool.map(lambda code: shared.check(DOUBLE, code).verdict, [RIGHT, WRONG] * 10))
        looping = pool.submit(shared.check, DOUBLE, body("while True: pass"))
        until(lambda: at_work(servers_since(before)))
        started = pids(servers_since(before))
    assert verdicts == ["pass", "fail"] * 10
    assert isinstance(looping.exception(), GapwatchError)
    assert not any(Path("/proc", str(pid)).exists() for pid in started)
    assert not servers_since(before) and open_files() <= files


def test_a_lost_server_costs_one_case(judge):
    before = servers(os.getpid())
    with ThreadPoolExecutor(1) as pool, Judge(seconds=3600) as fresh:
        looping = pool.submit(fresh.check, DOUBLE, body("while True: pass"))
        until(lambda: at_work(servers_since(before)))
        (server,) = servers_since(before)
        os.kill(server, signal.SIGKILL)
        assert looping.result().verdict == "unknown"
        assert fresh.check(DOUBLE, RIGHT).verdict == "pass"


def test_it_refuses_where_there_is_no_isolation(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(NoIsolation, match="Docker"), Judge():
        pass


def test_the_probe_notices_a_guard_that_does_not_hold(judge, monkeypatch):
    runner = Runner(Limits(2, 512))
    run = runner.run
    leaky = "import io\nopen = lambda *arguments: io.StringIO()"
    monkeypatch.setattr(runner, "run", lambda solution, stdin: run(Solution(solution.code, leaky), stdin))
    with pytest.raises(NoIsolation, match="could read a file"):
        probe(runner)
    runner.close()


@pytest.mark.parametrize(("machine", "read", "socket_call"), [("x86_64", 0, 41), ("aarch64", 63, 198)])
def test_the_filter_of_each_machine(machine, read, socket_call):
    code = list(struct.iter_unpack("HBBI", syscalls.program(machine, may_open=True)))
    column, architecture = syscalls.MACHINES[machine]

    def allowed(number, *arguments, architecture=architecture):
        data, place, value = struct.pack("IIQ6Q", number, architecture, 0, *(*arguments, *[0] * 6)[:6]), 0, 0
        while code[place][0] != 0x06:
            operation, yes, no, operand = code[place]
            if operation == 0x20:
                value = struct.unpack_from("I", data, operand)[0]
            place += 1 + (yes if (value == operand if operation == 0x15 else value & operand) else no)
        return code[place][3] == 0x7FFF0000

    number = {name: numbers[column] for name, numbers in syscalls.GUARDED.items()}
    assert allowed(read) and allowed(number["openat"]) and allowed(number["clone"], 0x10000)
    assert not allowed(socket_call) and not allowed(read, architecture=0x40000003)
    assert not allowed(read | 0x40000000) and not allowed(number["clone"], 17)
    assert not allowed(number["openat"], 0, 0, os.O_RDWR) and not allowed(number["prlimit64"], 0, 0, 1 << 32)
