"""What `verify` and `study` share: the pool, the ledger and the report."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl
from msgspec import Struct

from gapwatch.arrays import Bools
from gapwatch.audit import folder as audit_folder
from gapwatch.audit.text import matching, read_text
from gapwatch.commands.places import Place, only_audit
from gapwatch.commands.spreading import workers_at
from gapwatch.errors import InputError
from gapwatch.events.history import History
from gapwatch.report.page import render
from gapwatch.rulings import Ruling
from gapwatch.selection.claims import claims
from gapwatch.selection.pool import Pool
from gapwatch.slices import Slicer
from gapwatch.studies import Study
from gapwatch.verdicts import Verification
from gapwatch.verifiers.base import Rollout, Verifier
from gapwatch.verifiers.function import Function, FunctionVerifier
from gapwatch.verifiers.labels import LabelVerifier
from gapwatch.verifiers.ledger import CHUNK, Ledger


def open_pool(folder: Place, passing: float | None = None) -> Pool:
    folder = only_audit(folder)
    audit, rows = audit_folder.load(folder), audit_folder.read_table(folder, "rows")
    if not rows["has_text"].any():
        raise InputError(f"{folder}: the run has no responses to check. Scan it with --column response=NAME.")
    return Pool(
        audit,
        History(rows, Slicer()),
        audit_folder.read_table(folder, "members"),
        *claims(rows, audit.source, passing),
        partial(matching, folder / "text", len(rows)),
    )


def rollouts(pool: Pool, rows: Sequence[int]) -> list[Rollout]:
    texts = read_text(Path(str(pool.audit.folder), "text"), rows)
    facts = pool.history.rows.select("id", "step", "task", "reward")[list(rows)].to_dicts()
    return [cast(Rollout, fact | texts[row]) for row, fact in zip(rows, facts, strict=True)]


class Checker(Ledger):
    """A ledger for one pool. `checkable` marks the rows on which its verifier can give a verdict."""

    def __init__(self, pool: Pool, verifier: Verifier, checkable: Bools) -> None:
        super().__init__(Path(str(pool.audit.folder), "checks.jsonl"), verifier, partial(rollouts, pool))
        self.checkable = checkable


@contextmanager
def checker(
    pool: Pool,
    *,
    tasks: Place | None = None,
    verifier: Function | None = None,
    labels: Place | None = None,
    seconds: float | None = None,
    megabytes: int | None = None,
    ray: str | None = None,
) -> Iterator[Checker]:
    if sum(given is not None for given in (tasks, verifier, labels)) != 1:
        raise InputError("Give one way to check rollouts: --tasks, --verifier or --labels.")
    if ray is not None and tasks is None:
        raise InputError("--ray spreads the tests of --tasks. Leave it out with --verifier or --labels.")
    has_text = pool.history.has_text
    if verifier is not None:
        yield Checker(pool, FunctionVerifier(verifier), has_text)
    elif labels is not None:
        yield Checker(pool, LabelVerifier(Path(labels)), has_text)
    elif tasks is not None:
        from gapwatch.judge import Judge
        from gapwatch.judge.remote import RemoteJudge
        from gapwatch.tasks import read_tasks
        from gapwatch.verifiers.code import CodeVerifier

        found = read_tasks(Path(tasks))
        for what, number in found.skipped.items():
            logging.getLogger("gapwatch").warning("%s: skipped %s (%d).", tasks, what, number)
        kinds = (
            pool.history.rows.group_by("task", "prompt_id")
            .agg("row")
            .with_columns(first=pl.col("row").list.first())
        )
        by_id = {task: found.find(task, None) is not None for task in kinds["task"].unique()}
        doubtful = kinds.filter(~pl.Series([by_id[task] for task in kinds["task"]]))
        checkable = has_text.copy()
        for part in doubtful.sort("first").iter_slices(2048):
            for rollout, rows in zip(rollouts(pool, part["first"].to_list()), part["row"], strict=True):
                checkable[rows.to_numpy()] &= found.find(rollout["task"], rollout["prompt"]) is not None
        if not np.any(checkable):
            named = ", ".join(map(repr, sorted(filter(None, by_id))[:3]))
            raise InputError(
                f"{tasks}: none of its {len(found):,} tasks matches a rollout by id or by prompt. "
                + (
                    f"The run's task ids are like {named}."
                    if named
                    else "Scan with --column task=NAME to join by id."
                )
            )
        limits = {
            name: value
            for name, value in (("seconds", seconds), ("megabytes", megabytes))
            if value is not None
        }
        local = Judge(**limits)  # type: ignore[arg-type]
        with (
            workers_at(ray) as workers,
            local if ray is None else nullcontext(RemoteJudge(local, workers)) as judge,
        ):
            name = f"the tests in {Path(tasks).name}"
            yield Checker(pool, CodeVerifier(name, found, judge, workers.slots(CHUNK)), checkable)


def publish(folder: Place, name: str, result: Struct) -> None:
    """Save a result in the audit, and draw the report again with it."""
    folder = Path(folder)
    audit_folder.write_part(folder, name, result)
    parts = (
        audit_folder.read_part(folder, "verification", Verification),
        audit_folder.read_part(folder, "study", Study),
        audit_folder.read_part(folder, "ruling", Ruling),
    )
    audit_folder.write_file(folder / audit_folder.REPORT, render(audit_folder.load(folder), *parts).encode())
