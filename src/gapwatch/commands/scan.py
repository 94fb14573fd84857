"""Scan a finished run."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gapwatch.audit import folder
from gapwatch.audit.outcomes import Outcomes, split_columns
from gapwatch.commands.places import only_audit
from gapwatch.commands.spreading import workers_at
from gapwatch.features.custom import Rule
from gapwatch.findings import Audit
from gapwatch.parallel import HERE, Workers, read_ahead
from gapwatch.progress import progress_bar
from gapwatch.readers import read
from gapwatch.run import Run


def scan(
    run: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    features: Mapping[str, Rule] | None = None,
    alpha: float = 0.05,
    terms: Sequence[str] = (),
    outcomes: str | os.PathLike[str] | None = None,
    ray: str | None = None,
) -> Audit:
    """Find what the policy started doing, and return the events in order of harm.

    Args:
        run: A trainer's output folder, a Parquet, JSONL or CSV file or a folder of them, or a Polars,
            pandas or Arrow table.
        out: Where to save the audit folder with `report.html`. Without it, nothing is saved.
        columns: The column to take for a role, where the guess is wrong: `{"response": "answer"}`.
        features: Your own features by name, each a regular expression or a function of the text.
        alpha: The chance of any alert in a run where nothing changes.
        terms: Metrics that the reward is meant to pay for. The search for gaps sets them aside.
        outcomes: A second file that holds the outcome, such as sparse evaluations. It is joined by step.
        ray: The address of a Ray cluster on which to find the features. The result is the same.
    """
    columns, second = split_columns(columns, outcomes)
    opened = read(run, columns)
    with workers_at(ray, (features or {}).values()) as workers:
        return scan_run(opened, out, features, alpha, terms=terms, outcomes=second, workers=workers)


def scan_run(
    run: Run,
    out: str | os.PathLike[str] | None,
    features: Mapping[str, Rule] | None = None,
    alpha: float = 0.05,
    *,
    terms: Sequence[str] = (),
    outcomes: Outcomes | None = None,
    simulated: bool = False,
    workers: Workers = HERE,
) -> Audit:
    out = None if out is None else Path(out).expanduser()
    workplace = tempfile.TemporaryDirectory() if out is None else folder.replacing(out)
    with workplace as work, read_ahead(run.batches, 6) as batches:
        # Imported here, so that the first batches are read while Numba loads.
        from gapwatch.audit.conclude import conclude
        from gapwatch.audit.pipeline import Pipeline
        from gapwatch.report.page import render

        with closing(Pipeline(Path(work), alpha, features)) as pipeline:
            for _ in progress_bar(pipeline.feed(batches, workers), run.expected_rows, "rows"):
                pass
            audit, tables = conclude(pipeline, run.source, terms, outcomes)
        audit = replace(audit, simulated=simulated, folder=None if out is None else str(out))
        if out is not None:
            folder.save(Path(work), audit, tables, render(audit))
    return audit


def load(audit_folder: str | os.PathLike[str]) -> Audit:
    """Open an audit that `scan` saved."""
    return folder.load(only_audit(audit_folder))
