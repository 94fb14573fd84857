"""Run untrusted Python confined. docs/sandbox.md describes the guards.

forks     a fork server and its children, as the host sees them
runner    one case from start to end, within its limits
probe     the start-up test of the guards
inside/   the code that runs in those processes
"""

from gapwatch.sandbox.forks import NoIsolation
from gapwatch.sandbox.probe import probe
from gapwatch.sandbox.runner import Limits, Outcome, Runner, Solution, Tests

__all__ = ["Limits", "NoIsolation", "Outcome", "Runner", "Solution", "Tests", "probe"]
