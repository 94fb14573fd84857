"""Take a small simulated run through gapwatch."""

import os
import shutil
import tempfile
from pathlib import Path

from gapwatch.commands.scan import scan
from gapwatch.findings import Audit
from gapwatch.simulated import write_run


def demo(out: str | os.PathLike[str] = "gapwatch-demo", *, seed: int = 0) -> Audit:
    """Simulate a run in which a hack emerges, and save its audit in `out`."""
    with tempfile.TemporaryDirectory() as made:
        run, tasks = write_run(Path(made), seed)
        audit = scan(run, out, simulated=True)
        shutil.copytree(made, Path(out, "simulated"), dirs_exist_ok=True)
    return audit
