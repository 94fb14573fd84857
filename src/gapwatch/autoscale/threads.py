"""How the autoscaler uses cores: PyTorch on one thread, and episodes side by side in processes."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from joblib import Parallel, delayed

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep PyTorch, if it is loaded, on one thread.

    The networks are too small to gain from more, which are many times slower on busy cores, and results must
    not depend on the cores.
    """
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def in_processes(work: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """Yield `work(item)` in order. Controllers hold the GIL, so the workers are processes."""
    # joblib takes loading PyTorch for a leak, and replaces the worker between two jobs. No work is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    pool = Parallel(max(workers, 1), return_as="generator", max_nbytes=None)
    yield from pool(delayed(work)(item) for item in items)
