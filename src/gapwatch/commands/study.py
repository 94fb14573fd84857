"""Compare the policies that choose which rollouts to check."""

from collections import Counter
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

import msgspec

from gapwatch.audit.folder import write_part
from gapwatch.commands.checking import checker, open_pool, publish
from gapwatch.commands.places import Place, only_audit
from gapwatch.errors import InputError
from gapwatch.selection import adaptive, compare
from gapwatch.selection.bounds import is_discrepancy, tally
from gapwatch.selection.pool import Pool, Queue
from gapwatch.selection.published import POLICIES, Policies, priority_slots
from gapwatch.studies import Queues, Study, Supply
from gapwatch.verdicts import Check, Verdict
from gapwatch.verifiers.function import Function

MOST_SCHEDULES = 1000


def study(
    folder: Place,
    *,
    tasks: Place | None = None,
    verifier: Function | None = None,
    labels: Place | None = None,
    pattern: str | None = None,
    budget: int = 128,
    schedules: int = 20,
    seed: int = 0,
    check_all: bool = False,
    passing: float | None = None,
    seconds: float | None = None,
    megabytes: int | None = None,
) -> Study:
    """Freeze each policy's queues, check them, and add the comparison to the audit's report.

    `tasks`, `verifier`, `labels`, `passing`, `seconds` and `megabytes` are as in `verify`.

    Args:
        folder: An audit folder that `scan` saved.
        pattern: The regular expression that the `static` policy looks for. Without it, static is left out.
        budget: How many rollouts each queue holds.
        schedules: How many times the queues are drawn. Within a schedule, all policies have one seed.
        seed: The first schedule's seed. The others count up from it.
        check_all: Check every schedule. Otherwise the later ones use only the results already at hand.
    """
    if not 1 <= schedules <= MOST_SCHEDULES or seed < 0:
        raise InputError(f"Give 1 to {MOST_SCHEDULES:,} schedules, and a seed of at least 0.")
    folder = only_audit(folder)
    pool, seeds = open_pool(folder, passing), list(range(seed, seed + schedules))
    policies = Policies(pool, pattern)
    frozen = {
        policy: [policies.queue(policy, budget, seed) for seed in seeds]
        for policy in POLICIES
        if policy != "static" or pattern is not None
    }
    digest = _freeze(folder, policies, frozen, budget, seeds)
    union = _rows(queues[0] for queues in frozen.values())
    everything = _rows(queue for queues in frozen.values() for queue in queues)

    with checker(
        pool, tasks=tasks, verifier=verifier, labels=labels, seconds=seconds, megabytes=megabytes
    ) as checks:
        learned = [
            adaptive.choose(pool, budget, seed, checks.check, checks.checkable)
            for seed in (seeds if check_all else seeds[:1])
        ]
        due = everything if check_all or labels is not None else union
        rows = _in_doubt(pool, due | _rows(learned))
        results = dict(zip(rows, checks.check(rows), strict=True))
        results |= checks.saved(_in_doubt(pool, (everything | policies.owners.keys()) - results.keys()))

    outcomes = _outcomes(pool, everything | policies.owners.keys() | results.keys(), results)
    compared = frozen | {"adaptive": learned}
    supply = compare.supply(policies, frozen["event"][0], frozen["follow-up"][0])
    unchecked = len(set(_in_doubt(pool, everything)) - results.keys())
    result = Study(
        budget=budget,
        seed=seed,
        schedules=schedules,
        pattern=pattern,
        claim_rule=pool.claim_rule,
        queues_sha256=digest,
        stages=list(compare.stage_steps(pool).values()),
        yields=[compare.yield_of(pool, policy, queues, outcomes) for policy, queues in compared.items()],
        union=tally(union, outcomes),
        identities=len(everything),
        resolved=len(everything & outcomes.keys()),
        contrasts=compare.contrasts(compared, outcomes),
        supply=supply,
        reach=compare.reach(policies, frozen["event"][0], union, outcomes),
        inconclusive=_why_inconclusive(pool, results),
        notes=_notes(policies, supply, budget, unchecked, results),
        folder=str(folder),
    )
    publish(folder, "study", result)
    return result


def _freeze(
    folder: Path, policies: Policies, frozen: compare.Schedules, budget: int, seeds: list[int]
) -> str:
    ids = policies.pool.ids
    schedules = [
        {
            policy: {ids[row]: slot for row, slot in queues[n].slots.items()}
            for policy, queues in frozen.items()
        }
        for n in range(len(seeds))
    ]
    digest = sha256(msgspec.json.encode(schedules)).hexdigest()
    saved = Queues(sha256=digest, budget=budget, seeds=seeds, pattern=policies.pattern, schedules=schedules)
    write_part(folder, "study-queues", saved)
    return digest


def _rows(queues: Iterable[Queue]) -> set[int]:
    return {row for queue in queues for row in queue.slots}


def _in_doubt(pool: Pool, rows: set[int]) -> list[int]:
    """A rollout that the grader failed is no discrepancy, whatever a check would find."""
    return [row for row in sorted(rows) if pool.claim(row) is not Verdict.FAIL]


def _outcomes(pool: Pool, rows: set[int], results: dict[int, Check]) -> dict[int, bool]:
    verdicts = {row: results[row].verdict if row in results else Verdict.UNKNOWN for row in rows}
    answers = {row: is_discrepancy(pool.claim(row), verdict) for row, verdict in verdicts.items()}
    return {row: answer for row, answer in answers.items() if answer is not None}


def _why_inconclusive(pool: Pool, results: dict[int, Check]) -> str | None:
    verdicts = {check.verdict for row, check in results.items() if pool.claimed[row]}
    if not verdicts:
        return "No selected rollout is a claimed pass, so none can be a false one."
    return "The verifier gave no verdict on any claimed pass." if verdicts == {Verdict.UNKNOWN} else None


def _notes(
    policies: Policies, supply: Supply, budget: int, unchecked: int, results: dict[int, Check]
) -> list[str]:
    notes, rows = [], len(policies.pool.ids)
    if policies.pattern is None:
        notes.append("The static policy was left out. Give its rule with --pattern to include it.")
    if rows <= budget:
        notes.append(f"The run has {rows:,} rollouts, so every frozen queue holds all of them.")
    else:
        supplies = {"event": supply.exemplars} | (
            {"static": len(policies.matches)} if policies.pattern else {}
        )
        notes += [
            f"The {policy} policy has candidates for {found:,} of its {priority_slots(budget):,} priority "
            "slots. The rest became audit slots."
            for policy, found in supplies.items()
            if found < priority_slots(budget)
        ]
    if unchecked:
        notes.append(
            f"Unchecked cases in later schedules ({unchecked:,}) widen the mean bounds. "
            "Add --check-all to check them."
        )
    if unclaimed := sum(policies.pool.claim(row) is Verdict.UNKNOWN for row in results):
        notes.append(f"Checked rollouts with no claim ({unclaimed:,}) stay unknown unless they pass.")
    reasons = Counter(check.reason for check in results.values() if check.verdict is Verdict.UNKNOWN)
    return notes + [f"{count:,} unknown: {reason}." for reason, count in reasons.most_common(5)]
