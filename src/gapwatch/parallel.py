"""One ordered map, so that results never depend on how the work was spread."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar, TypeVarTuple

from gapwatch.errors import GapwatchError

Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerLost(GapwatchError):
    """A call came to no end on any worker that took it."""


class Workers:
    """Where the heavy part of each item is done: here, in the thread that asks. `RayWorkers` is the other."""

    def slots(self, most: int) -> int:
        """How many threads should be calling at once."""
        return min(cores(), most)

    def call(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """`work` may rely on its arguments alone, and on none of this process's files or state."""
        return work(*arguments)

    def abandon(self) -> None:
        """Give up on the calls under way, and on any later ones."""


HERE = Workers()


def result_of(future: Future[Result]) -> Result:
    """Wait for a result. Polars installs a handler under which Ctrl-C does not end a wait with no timeout."""
    while not future.done():
        wait([future], timeout=0.2)
    return future.result()


def ordered_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    ahead: int = 0,
    abandon: Callable[[], None] = HERE.abandon,
) -> Iterator[Result]:
    """Yield `work(item)` in order, holding one item for each thread and `ahead` more.

    If it ends early, `abandon` is called to cut short the work under way.
    """
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads + ahead:
                yield result_of(pending.popleft())
        while pending:
            yield result_of(pending.popleft())
    except BaseException:
        abandon()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def read_ahead(items: Iterator[Item], count: int) -> Iterator[Iterator[Item]]:
    """Start at once to fetch the first `count` items in a thread, and stay one ahead after those."""
    pool = ThreadPoolExecutor(1)
    pending = deque(pool.submit(next, items, None) for _ in range(count))

    def fetched() -> Iterator[Item]:
        while (item := result_of(pending.popleft())) is not None:
            if not pending:
                pending.append(pool.submit(next, items, None))
            yield item

    try:
        yield fetched()
    finally:
        pool.shutdown(cancel_futures=True)
