"""The saved evaluation: its figures, its report and each controller's logs."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import polars as pl

from gapwatch.audit.folder import REPORT, read_part, write_part
from gapwatch.autoscale.controllers import NAMES
from gapwatch.autoscale.evaluation.matches import BASELINES, Played
from gapwatch.autoscale.evaluation.results import Evaluation
from gapwatch.errors import InputError

FORMAT = 1
_DRAFT = ".draft-"
_LOGS = [f"{name}-{kind}.parquet" for name in (*BASELINES, *NAMES) for kind in ("domains", "cluster")]


class _Stamp(msgspec.Struct):
    gapwatch_evaluation_format: int


class Draft:
    """Logs wait on disk, so memory does not grow with the episodes. `out` is not touched until `save`."""

    def __init__(self, out: Path, work: Path) -> None:
        self._out, self._work = out, work
        self._parts: dict[str, list[Path]] = defaultdict(list)

    def add(self, played: Played) -> None:
        for kind, rows in played.logs.items():
            parts = self._parts[name := f"{played.score.controller}-{kind}.parquet"]
            parts.append(self._work / f"{len(parts)}-{name}")
            rows.write_parquet(parts[-1], compression="lz4")

    def save(self, result: Evaluation, page: str) -> None:
        for name, parts in self._parts.items():
            pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(self._work / name)
        (self._work / REPORT).write_text(page, encoding="utf-8")
        self._out.mkdir(exist_ok=True)
        index = {"gapwatch_evaluation_format": FORMAT, **msgspec.structs.asdict(result)}
        write_part(self._out, "evaluation", index)
        for name in _LOGS:
            (self._out / name).unlink(missing_ok=True)
        for name in (*self._parts, REPORT):
            (self._work / name).replace(self._out / name)


@contextmanager
def drafting(out: Path) -> Iterator[Draft]:
    """Refuse anything but an evaluation, an empty folder or a free name. Files that a user added stay."""
    stamp = read_part(out, "evaluation", _Stamp)
    if (
        stamp is None
        and out.exists()
        and (not out.is_dir() or any(not p.name.startswith(_DRAFT) for p in out.iterdir()))
    ):
        raise InputError(
            f"{out} exists and is not an evaluation, so it was left alone. Name another with --out."
        )
    if stamp and stamp.gapwatch_evaluation_format > FORMAT:
        raise InputError(f"{out} was written by a later gapwatch. Upgrade, or name another with --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=out if out.exists() else out.parent) as work:
        yield Draft(out, Path(work))
