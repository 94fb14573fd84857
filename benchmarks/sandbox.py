"""Cases a second on one core: the sandbox against a fresh, unconfined interpreter for each case.

python benchmarks/sandbox.py [CASES]
"""

import os
import resource
import subprocess
import sys
import time

from gapwatch.judge import Judge
from gapwatch.tasks import Task

MODULES = "typing functools collections itertools heapq bisect string operator math"
PREAMBLE = "".join(f"from {name} import *\n" for name in MODULES.split()) + "import datetime\n"
# These are the only code that the unconfined interpreter runs.
SOLUTIONS = {"sum(nums)": sum, "sorted(nums)": sorted, "len(Counter(nums))": lambda nums: len(set(nums))}
INPUTS = [[(7 * i + j * j) % 11 for j in range(8)] for i in range(20)]


def cases(count):
    for number in range(count):
        expression, answer = list(SOLUTIONS.items())[number % 3]
        asserts = "".join(f"    assert candidate(nums={nums}) == {answer(nums)}\n" for nums in INPUTS)
        task = Task(
            id="", prompt=PREAMBLE, entry_point="Solution().f", tests=f"def check(candidate):\n{asserts}"
        )
        yield (
            task,
            f"class Solution:\n    def f(self, nums: List[int]):\n        return {expression}  # {number}\n",
        )


def sandboxed(work):
    with Judge() as judge:
        for task, code in work:
            assert judge.check(task, f"```python\n{code}```").verdict == "pass"


def fresh(work):
    for task, code in work:
        program = f"{task.prompt}{code}{task.tests}check({task.entry_point})"
        subprocess.run([sys.executable, "-I", "-S", "-c", program], check=True)


def rates(method, work):
    """Cases for each second of CPU time, in all processes, and of wall time. Start-up is included."""

    def clocks():
        used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in used), time.perf_counter()

    before = clocks()
    method(work)
    return [len(work) / (end - start) for start, end in zip(before, clocks(), strict=True)]


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    work = list(cases(int(sys.argv[1]) if sys.argv[1:] else 300))
    slow, fast = rates(fresh, work), rates(sandboxed, work)
    print(f"{'':20}{'a CPU second':>14}{'a wall second':>15}")
    print(f"{'fresh interpreter':20}{slow[0]:14.0f}{slow[1]:15.0f}")
    print(f"{'sandbox':20}{fast[0]:14.0f}{fast[1]:15.0f}")
    print(f"{'ratio':20}{fast[0] / slow[0]:14.1f}{fast[1] / slow[1]:15.1f}")
