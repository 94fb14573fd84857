"""Find what an RL policy started doing, when, and whether the reward pays for it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gapwatch.errors import GapwatchError, InputError

if TYPE_CHECKING:
    from gapwatch.commands.attach import attach
    from gapwatch.commands.demo import demo
    from gapwatch.commands.diff import diff
    from gapwatch.commands.gate import gate, seal
    from gapwatch.commands.scan import load, scan
    from gapwatch.commands.study import study
    from gapwatch.commands.verify import export_queue, verify
    from gapwatch.commands.view import view
    from gapwatch.commands.watch import watch
    from gapwatch.differences import Diff
    from gapwatch.findings import Audit, Event
    from gapwatch.live.monitor import Monitor
    from gapwatch.rulings import Ruling
    from gapwatch.studies import Study
    from gapwatch.verdicts import Check, Verdict, Verification

__all__ = [
    "Audit",
    "Check",
    "Diff",
    "Event",
    "GapwatchError",
    "InputError",
    "Monitor",
    "Ruling",
    "Study",
    "Verdict",
    "Verification",
    "attach",
    "demo",
    "diff",
    "export_queue",
    "gate",
    "load",
    "scan",
    "seal",
    "study",
    "verify",
    "view",
    "watch",
]

# Imported on first use, so that `gapwatch --help` waits for neither Polars nor Numba.
_HOMES = {
    "Audit": "findings",
    "Event": "findings",
    "demo": "commands.demo",
    "Diff": "differences",
    "diff": "commands.diff",
    "load": "commands.scan",
    "scan": "commands.scan",
    "study": "commands.study",
    "export_queue": "commands.verify",
    "verify": "commands.verify",
    "view": "commands.view",
    "watch": "commands.watch",
    "attach": "commands.attach",
    "Monitor": "live.monitor",
    "gate": "commands.gate",
    "seal": "commands.gate",
    "Ruling": "rulings",
    "Study": "studies",
    "Check": "verdicts",
    "Verdict": "verdicts",
    "Verification": "verdicts",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gapwatch' has no attribute {name!r}")
    return getattr(import_module(f"gapwatch.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
