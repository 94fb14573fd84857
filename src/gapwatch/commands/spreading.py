"""Choose where a command's work is done."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from gapwatch.parallel import HERE, Workers


def workers_at(ray: str | None, functions: Iterable[object] = ()) -> AbstractContextManager[Workers]:
    """The Ray cluster at an address, or else this process. `functions` are the user's, for workers to run."""
    if ray is None:
        return nullcontext(HERE)
    from gapwatch.ray_workers import connect

    return connect(ray, functions)
