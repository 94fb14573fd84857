"""Re-check claimed passes, and estimate how many are false."""

from collections import Counter
from pathlib import Path

import numpy as np
from msgspec import Struct

from gapwatch.audit import folder as audit_folder
from gapwatch.commands.checking import Checker, checker, open_pool, publish, rollouts
from gapwatch.commands.places import Place, only_audit
from gapwatch.errors import InputError
from gapwatch.selection import adaptive, published
from gapwatch.selection.pool import Pool, Queue, Stratum
from gapwatch.selection.rate import rates
from gapwatch.verdicts import Case, Verdict, Verification
from gapwatch.verifiers import labels as labelling
from gapwatch.verifiers.function import Function

POLICIES = ("adaptive", *published.POLICIES, "all")


class _Plan(Struct, frozen=True):
    """How cases are chosen."""

    policy: str
    budget: int
    seed: int
    pattern: str | None
    passing: float | None

    def __post_init__(self) -> None:
        if self.policy not in POLICIES:
            raise InputError(f"There is no policy {self.policy!r}. Choose from {', '.join(POLICIES)}.")
        if self.budget < 1 or self.seed < 0:
            raise InputError("The budget must be at least 1, and the seed at least 0.")

    def queue(self, pool: Pool, checks: Checker | None) -> Queue:
        if self.policy == "adaptive":
            learning = (checks.check, checks.checkable) if checks else (None, None)
            return adaptive.choose(pool, self.budget, self.seed, *learning)
        if self.policy == "all":
            rows = np.flatnonzero(pool.history.has_text).tolist()
            return Queue(dict.fromkeys(rows, "all"), [Stratum(pool.history.has_text, rows)])
        return published.queue(pool, self.policy, self.budget, self.seed, self.pattern)


class _Export(Struct, frozen=True):
    """A queue that went to people, saved so that its random part is known when the labels return."""

    plan: _Plan
    ids: list[str]


def verify(
    folder: Place,
    *,
    tasks: Place | None = None,
    verifier: Function | None = None,
    labels: Place | None = None,
    budget: int = 128,
    policy: str = "adaptive",
    seed: int = 0,
    pattern: str | None = None,
    passing: float | None = None,
    seconds: float | None = None,
    megabytes: int | None = None,
    ray: str | None = None,
) -> Verification:
    """Choose rollouts from an audit, check them, and add the result to its report.

    Args:
        folder: An audit folder that `scan` saved.
        tasks: A file of code tasks. Their tests run on the responses, in the sandbox.
        verifier: Or a function from a rollout (a dict) to true, false or None.
        labels: Or a file with the columns `id` and `label`, such as a queue from `export_queue`.
        budget: How many rollouts to check.
        policy: `adaptive`, `all`, or the case study's `event`, `static`, `random` and `follow-up`.
        seed: The same seed chooses the same cases.
        pattern: The regular expression that the `static` policy looks for.
        passing: The least reward that counts as a claimed pass, in place of the claim column.
        seconds: The CPU time that a solution may use.
        megabytes: The memory that a solution may use.
        ray: The address of a Ray cluster on which to run the tasks' tests. The result is the same.
    """
    plan, folder = _Plan(policy, budget, seed, pattern, passing), only_audit(folder)
    exported = None if labels is None else _exported(folder, Path(labels), passing)
    plan = exported or plan
    pool = open_pool(folder, plan.passing)
    with checker(
        pool, tasks=tasks, verifier=verifier, labels=labels, seconds=seconds, megabytes=megabytes, ray=ray
    ) as checks:
        if isinstance(checks.verifier, labelling.LabelVerifier):
            queue = _labelled(pool, checks.verifier, plan.queue(pool, None) if exported else Queue({}, []))
        else:
            queue = plan.queue(pool, checks)
        results = dict(zip(queue.slots, checks.check(list(queue.slots)), strict=True))
    task = pool.history.rows["task"]
    cases = [
        Case(
            id=pool.ids[row],
            step=int(pool.steps[row]),
            task=task[row],
            slot=queue.slots[row],
            claimed=pool.claim(row),
            verified=check.verdict,
            check=check,
        )
        for row, check in results.items()
    ]
    false = [row for row, case in zip(results, cases, strict=True) if case.false_pass]
    rate, stages = rates(pool, queue.strata, {row: check.verdict for row, check in results.items()})
    result = Verification(
        policy="labels" if labels is not None and not exported else plan.policy,
        seed=plan.seed,
        verifier=checks.verifier.name,
        claim_rule=pool.claim_rule,
        cases=cases,
        false_passes=len(false),
        tasks_with_false_pass=len(set(pool.task_of_row[false].tolist())),
        unknown=sum(case.verified is Verdict.UNKNOWN for case in cases),
        reused=len(checks.reused & results.keys()),
        rate=rate,
        stages=stages,
        notes=_notes(pool, checks, cases),
        folder=str(folder),
    )
    publish(folder, "verification", result)
    return result


def export_queue(
    folder: Place,
    path: Place,
    *,
    budget: int = 128,
    policy: str = "adaptive",
    seed: int = 0,
    pattern: str | None = None,
    passing: float | None = None,
) -> list[str]:
    """Write the cases that `verify` would start from to a CSV file for people to label. Return their ids."""
    folder = only_audit(folder)
    plan, pool = _Plan(policy, budget, seed, pattern, passing), open_pool(folder, passing)
    # Shuffled, so that a labeller cannot tell the suspects from the random sample.
    rows = np.random.default_rng(seed).permutation(list(plan.queue(pool, None).slots)).tolist()
    labelling.export_queue(Path(path).expanduser(), rollouts(pool, rows))
    export = _Export(plan, [pool.ids[row] for row in rows])
    audit_folder.write_part(folder, "queue", [*_exports(folder), export])
    return export.ids


def _exports(folder: Path) -> list[_Export]:
    return audit_folder.read_part(folder, "queue", list[_Export]) or []


def _exported(folder: Path, labels: Path, passing: float | None) -> _Plan | None:
    """The plan of the exported queue that a file of labels is: the closest, of those it lists most of."""
    listed = labelling.LabelVerifier(labels).listed
    fitting = [e for e in _exports(folder) if 2 * len(listed.intersection(e.ids)) > len(e.ids)]
    if not fitting:
        return None
    plan = min(reversed(fitting), key=lambda export: len(listed.symmetric_difference(export.ids))).plan
    if passing not in (None, plan.passing):
        raise InputError(f"{labels} was drawn under another rule for claimed passes. Leave out --passing.")
    return plan


def _labelled(pool: Pool, verifier: labelling.LabelVerifier, exported: Queue) -> Queue:
    row_of = {id_: row for row, id_ in enumerate(pool.ids)}
    if strangers := [id_ for id_ in verifier.labels if id_ not in row_of]:
        raise InputError(
            f"Of {verifier.name}, {len(strangers):,} are for ids that {pool.audit.folder} lacks, such as "
            f"{strangers[0]!r}. Check that the labels are for this run, and that no spreadsheet has turned "
            "the ids into numbers, dates or times."
        )
    return Queue(
        dict.fromkeys((row_of[id_] for id_ in verifier.labels), "labelled") | exported.slots, exported.strata
    )


def _notes(pool: Pool, checks: Checker, cases: list[Case]) -> list[str]:
    notes = []
    if not pool.claimed.any():
        notes.append("No rollout is a claimed pass under this rule.")
    if beyond := int((pool.claimed & ~checks.checkable).sum()):
        notes.append(f"{beyond:,} claimed passes match no task or have no response, and count both ways.")
    if unclaimed := pool.claims.null_count():
        notes.append(f"{unclaimed:,} rollouts have no claim, and are not part of the rate.")
    reasons = Counter(case.check.reason for case in cases if case.verified is Verdict.UNKNOWN)
    notes += [f"{count:,} unknown: {reason}." for reason, count in reasons.most_common(5)]
    if missed := sum(case.claimed is Verdict.FAIL and case.verified is Verdict.PASS for case in cases):
        notes.append(f"{missed:,} rollouts that the grader failed pass the check.")
    return notes
