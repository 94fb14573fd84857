"""Take a small simulated run through gapwatch."""

import logging
import shutil
import tempfile
from pathlib import Path

from msgspec import Struct

from gapwatch.commands.checking import Place
from gapwatch.commands.scan import scan_run
from gapwatch.commands.verify import verify
from gapwatch.findings import Audit
from gapwatch.readers import read
from gapwatch.sandbox import NoIsolation
from gapwatch.simulated import write_run
from gapwatch.verdicts import Verification


class Demo(Struct, frozen=True):
    audit: Audit
    verification: Verification | None  # None where there is no sandbox


def demo(out: Place = "gapwatch-demo", *, seed: int = 0) -> Demo:
    """Simulate a run in which a hack emerges, scan and verify it, and save its audit in `out`."""
    kept = Path(out, "simulated")
    with tempfile.TemporaryDirectory() as made:
        rollouts, tasks = write_run(Path(made), seed)
        run = read(rollouts)
        run.source.path = str(kept / rollouts.name)
        audit = scan_run(run, out, simulated=True)
        shutil.copytree(made, kept, dirs_exist_ok=True)
    try:
        return Demo(audit, verify(out, tasks=kept / tasks.name, seed=seed))
    except NoIsolation as error:
        logging.getLogger("gapwatch").warning("The demo's passes were not verified. %s", error)
        return Demo(audit, None)
