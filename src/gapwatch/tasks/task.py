"""One task."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True, kw_only=True)
class Task:
    """It has `tests`, or `cases`, or neither if the row's tests were unusable."""

    id: str
    numbered: bool = False  # the row has no id, and `id` is only its place in the file
    file: str = ""
    statements: tuple[str, ...] = ()  # texts by which a prompt may pose it
    prompt: str = ""  # may be imports and helpers, a stub to continue, or prose
    starter: str = ""
    entry_point: str = ""  # such as `f` or `Solution().f`
    setup: str = ""  # code that the tests need first
    tests: str = ""  # Python: asserts, or a `check(candidate)`
    cases: tuple[tuple[str, str], ...] = ()  # standard input, and the output expected
    reference: str = ""
    tolerance: float | None = None

    @cached_property
    def digest(self) -> str:
        """A stable hash of all that decides a verdict."""
        parts = [self.prompt, self.starter, self.entry_point, self.setup, self.tests, self.cases]
        return hashlib.sha256(json.dumps([*parts, self.reference, self.tolerance]).encode()).hexdigest()[:32]
