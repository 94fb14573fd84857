"""Hold work that recurs to a share of the time."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic


class Pace:
    def __init__(self, share: float) -> None:
        self._share = share
        self._last_cost_s = self._next = 0.0

    @property
    def due(self) -> bool:
        return monotonic() >= self._next

    @contextmanager
    def working(self) -> Iterator[None]:
        start = monotonic()
        try:
            yield
        finally:
            cost_s = monotonic() - start
            # The lesser of two, so that one slow turn, as when kernels compile, buys no long silence.
            self._next = start + min(cost_s, self._last_cost_s) / self._share
            self._last_cost_s = cost_s
