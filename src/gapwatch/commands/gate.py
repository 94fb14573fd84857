"""Judge a run against a file of gates."""

import os
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

import polars as pl
from msgspec.structs import replace

from gapwatch.audit import folder as audit_folder
from gapwatch.commands.places import audit_at
from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.gates import GateFile, judge, load, seal
from gapwatch.parallel import read_ahead
from gapwatch.progress import progress_bar
from gapwatch.readers import read
from gapwatch.readers.columns import plain
from gapwatch.readers.folders import find_files
from gapwatch.rulings import Ruling
from gapwatch.run import OWN_TEXT, TEXT, Run
from gapwatch.verdicts import Verification

__all__ = ["gate", "seal"]

_FROM_TEXT = {"length", "repetition"}


def gate(
    run: Any,
    gates: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    began: datetime | None = None,
    alpha: float = 0.05,
) -> Ruling:
    """Judge a run against the gates in a TOML file.

    Args:
        run: Anything that `scan` reads, or an audit folder, whose report then gains the ruling.
        gates: The gate file. If it changed since it was sealed, it is refused.
        out: Where to save an audit of the run, with the ruling in its `report.html`.
        columns: The column to take for a role, where the guess is wrong: `{"episode": "trial"}`.
        began: When the run began, to compare with the seal. By default, its earliest time or oldest file.
        alpha: Bounds the chance of a wrong pass, and that of a wrong failure.
    """
    file = load(gates)
    out = None if out is None else Path(out).expanduser()
    if folder := audit_at(run):
        if columns or (out is not None and out.resolve() != folder.resolve()):
            raise InputError(
                f"{folder} is an audit, so its columns are settled and its own report gets the ruling. "
                "Leave out --column and --out, or give the run itself."
            )
        return _publish(_judge_audit(file, folder, began, alpha), folder)
    opened = read(run, columns)
    names = {plain(name) for one in file.gates for name in one.columns}
    if (
        out is None
        and not names & _FROM_TEXT
        and all(one.audit in (None, "false_pass_rate") for one in file.gates)
    ):
        rows = _without_text(opened)
        return judge(
            file, rows, source=opened.source, began=began or earliest_sign(opened.source, rows), alpha=alpha
        )

    from gapwatch.commands.scan import scan_run  # loads Numba

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch if out is None else out)
        scan_run(opened, folder, alpha=alpha)
        ruling = _judge_audit(file, folder, began, alpha)
    return ruling if out is None else _publish(ruling, folder)


def _without_text(run: Run) -> pl.DataFrame:
    parts = []

    def keep(batch: pl.DataFrame) -> int:
        parts.append(
            batch.select(pl.exclude(TEXT), has_text=pl.any_horizontal(pl.col(OWN_TEXT).is_not_null()))
        )
        return len(batch)

    with read_ahead(run.batches, 2) as batches:
        for _ in progress_bar(map(keep, batches), run.expected_rows, "rows"):
            pass
    return pl.concat(parts, how="diagonal")


def _judge_audit(file: GateFile, folder: Path, began: datetime | None, alpha: float) -> Ruling:
    audit, rows = audit_folder.load(folder), audit_folder.read_table(folder, "rows")
    checked = audit_folder.read_part(folder, "verification", Verification)
    began = began or earliest_sign(audit.source, rows)
    return judge(file, rows, audit=audit, verification=checked, began=began, alpha=alpha)


def earliest_sign(source: Source, rows: pl.DataFrame) -> datetime | None:
    """The earliest sign of the run: a time in its rows, or the last write to its oldest file."""
    path = Path(source.path).expanduser()
    try:
        files = find_files(path) if path.exists() else []
        signs = [datetime.fromtimestamp(file.stat().st_mtime, UTC) for file in files]
    except (InputError, OSError):  # an audit can outlive its run
        signs = []
    return min(filter(None, [*signs, cast(datetime | None, rows["time"].min())]), default=None)


def _publish(ruling: Ruling, folder: Path) -> Ruling:
    from gapwatch.commands.checking import publish

    publish(folder, "ruling", ruling)
    return replace(ruling, folder=str(folder))
