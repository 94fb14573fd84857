"""Decide whether a response solves its task. docs/sandbox.md gives the rules.

plan      a task -> what the solution may see, and what only the tests may
extract   a response -> its code
output    a program's output against the expected one
checker   the Judge
remote    the same, on other workers
"""

from gapwatch.judge.checker import Judge
from gapwatch.sandbox import NoIsolation

__all__ = ["Judge", "NoIsolation"]
