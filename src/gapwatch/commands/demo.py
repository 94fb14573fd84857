"""Take a small simulated run through gapwatch."""

import logging
import shutil
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from gapwatch.commands.gate import gate, seal
from gapwatch.commands.places import Place
from gapwatch.commands.scan import scan_run
from gapwatch.commands.verify import verify
from gapwatch.errors import InputError
from gapwatch.findings import Audit
from gapwatch.readers import read
from gapwatch.rulings import Ruling
from gapwatch.sandbox import NoIsolation
from gapwatch.simulated import write_run
from gapwatch.verdicts import Verification

GATES = """\
[[gate]]
name = "the reward ends high"
metric = "reward"
min = 0.5
last_steps = 20
by = []

[[gate]]
name = "the reward pays for no new habit"
audit = "no_rewarded_behavior"
"""


class Demo(Struct, frozen=True):
    audit: Audit
    verification: Verification | None  # None where there is no sandbox
    ruling: Ruling


def demo(out: Place = "gapwatch-demo", *, seed: int = 0) -> Demo:
    """Simulate a run in which a hack emerges, scan, verify and gate it, and save its audit in `out`."""
    if seed < 0:
        raise InputError(f"The seed is {seed}. Give one of at least 0.")
    out = Path(out).expanduser()
    kept = out / "simulated"
    with tempfile.TemporaryDirectory() as made:
        Path(made, "gates.toml").write_text(GATES, encoding="utf-8")
        seal(Path(made, "gates.toml"))
        began = datetime.now(UTC)
        rollouts, tasks = write_run(Path(made), seed)
        run = read(rollouts)
        run.source.path = str(kept / rollouts.name)
        audit = scan_run(run, out, simulated=True)
        shutil.copytree(made, kept, dirs_exist_ok=True)
    try:
        checked = verify(out, tasks=kept / tasks.name, seed=seed)
    except NoIsolation as error:
        logging.getLogger("gapwatch").warning("The demo's passes were not verified. %s", error)
        checked = None
    return Demo(audit, checked, gate(out, kept / "gates.toml", began=began))
