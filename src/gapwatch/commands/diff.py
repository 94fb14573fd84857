"""Compare two runs, or two ranges of steps."""

import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from gapwatch.audit import folder
from gapwatch.audit.pipeline import batches_of, check_level
from gapwatch.commands.places import audit_at
from gapwatch.compare.conclude import conclude
from gapwatch.compare.sides import Steps, read_sides
from gapwatch.differences import Diff
from gapwatch.errors import InputError
from gapwatch.features.custom import Rule, compile_rules
from gapwatch.readers import read
from gapwatch.report.diff import render
from gapwatch.run import Run

FORMAT = 1


class _Stamp(msgspec.Struct):
    gapwatch_diff_format: int


def diff(
    a: Any,
    b: Any = None,
    out: str | os.PathLike[str] | None = None,
    *,
    a_steps: Steps = (None, None),
    b_steps: Steps = (None, None),
    columns: Mapping[str, str] | None = None,
    features: Mapping[str, Rule] | None = None,
    alpha: float = 0.05,
    all_prompts: bool = False,
) -> Diff:
    """Find the behaviors that B shows more or less often than A, and whether the reward pays for them.

    Args:
        a: The run before the change: anything that `scan` reads, or an audit folder.
        b: The run after it. Without one, two ranges of `a` are compared.
        out: Where to save `report.html` and `diff.json`. Without it, nothing is saved.
        a_steps: A's first and last step, both included. None leaves an end open.
        b_steps: The same for B.
        columns: The column to take for a role on both sides, where the guess is wrong.
        features: Your own features by name. They are reported whether or not they differ.
        alpha: The chance of any finding between two samples of one policy.
        all_prompts: Also compare the prompts that only one side has, where enough are shared to do without.
    """
    check_level(alpha)
    custom = compile_rules(features or {})
    (a_first, a_last), (b_first, b_last) = _ends(a_steps), _ends(b_steps)
    if (b is None or _same(a, b)) and a_first <= b_last and b_first <= a_last:
        raise InputError(
            "A and B share steps of one run. Give a second run, or two ranges that do not overlap, "
            "such as --a-steps 1-50 --b-steps 150-200."
        )
    if out is not None:
        _check_writable(out := Path(out).expanduser())
    given = a, a if b is None else b
    if columns and all(map(audit_at, given)):
        raise InputError("An audit's columns are settled. Leave out --column, or give the runs themselves.")
    runs = [_open(run, columns) for run in given]
    with (
        tempfile.TemporaryDirectory(prefix="gapwatch-") as work,
        read_sides(runs, (a_steps, b_steps), custom, Path(work)) as sides,
    ):
        result = conclude(sides, alpha, all_prompts=all_prompts)
    if out is not None:
        result = replace(result, folder=str(out))
        out.mkdir(parents=True, exist_ok=True)
        folder.write_part(out, "diff", {"gapwatch_diff_format": FORMAT, **asdict(result)})
        folder.write_file(out / folder.REPORT, render(result).encode())
    return result


def _ends(steps: Steps) -> tuple[float, float]:
    match steps:
        case (int() | None as first, int() | None as last) if first is None or last is None or first <= last:
            return -math.inf if first is None else first, math.inf if last is None else last
    raise InputError(f"{steps!r} is not a range of steps. Give the first step and then the last.")


def _same(a: Any, b: Any) -> bool:
    paths = all(isinstance(run, str | os.PathLike) for run in (a, b))
    return a is b or (paths and Path(a).expanduser().resolve() == Path(b).expanduser().resolve())


def _open(run: Any, columns: Mapping[str, str] | None) -> Run:
    if saved := audit_at(run):
        audit = folder.load(saved)
        batches = batches_of(folder.read_table(saved, "rows"), saved / "text")
        return Run(replace(audit.source, path=os.fspath(run), format="audit"), batches, audit.rows)
    return read(run, columns)


def _check_writable(out: Path) -> None:
    try:
        stamp = folder.read_part(out, "diff", _Stamp)
    except InputError:  # someone else's diff.json
        stamp = None
    if stamp is None and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not a diff, so it was left alone. Name another with --out.")
    if stamp and stamp.gapwatch_diff_format > FORMAT:
        raise InputError(f"{out} was written by a later gapwatch. Upgrade, or name another with --out.")
