"""Take a small simulated run through gapwatch."""

import os
import shutil
import tempfile
from pathlib import Path

from gapwatch.commands.scan import scan_run
from gapwatch.findings import Audit
from gapwatch.readers import read
from gapwatch.simulated import write_run


def demo(out: str | os.PathLike[str] = "gapwatch-demo", *, seed: int = 0) -> Audit:
    """Simulate a run in which a hack emerges, and save its audit in `out`."""
    with tempfile.TemporaryDirectory() as made:
        rollouts, _ = write_run(Path(made), seed)
        run, kept = read(rollouts), Path(out, "simulated")
        run.source.path = str(kept / rollouts.name)
        audit = scan_run(run, out, simulated=True)
        shutil.copytree(made, kept, dirs_exist_ok=True)
    return audit
