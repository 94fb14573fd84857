"""The default policy: a random share for the estimate, then the claims likeliest to be false.

A claimed pass that carries a suspect behavior, on a task that the policy fails whenever it does not, is
nearly always false. That is the prior. A logistic model then learns from each result which events, stages
and rewards really go with false passes, so a wrong suspicion costs only a few checks.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gapwatch.arrays import Bools, Floats, Ints
from gapwatch.selection.pool import Pool, Queue, Stratum
from gapwatch.slices import STAGES
from gapwatch.verdicts import Check, Verdict

RANDOM_SHARE = 0.25
ROUND = 8
"""Checks between two updates of the model. It is fixed, so that the cases do not depend on the cores."""
MOST_EVENTS = 12

# In log odds. A task is worth another look only once fresh ones have become long shots.
PROVEN_TASK, TRIED_TASK, CROWDED_STAGE = 6.0, 1.5, 0.015


def choose(
    pool: Pool,
    budget: int,
    seed: int,
    check: Callable[[Sequence[int]], list[Check]] | None,
    checkable: Bools | None = None,
) -> Queue:
    """Choose among the claimed passes. Without `check`, it chooses blind, by the prior alone."""
    rng = np.random.default_rng(seed)
    population = pool.claimed & (pool.history.has_text if checkable is None else checkable)
    rows = np.flatnonzero(population)
    if len(rows) <= budget:
        return Queue(dict.fromkeys(rows.tolist(), "random"), [Stratum(population, rows.tolist())])
    carriers = _carriers(pool)
    prior = _prior(pool, carriers)
    sample = _spread_sample(rows, pool.stage[rows], prior[rows], max(round(budget * RANDOM_SHARE), 1), rng)
    slots = dict.fromkeys(sample, "random")

    rows = np.concatenate([sample, _distinct(np.setdiff1d(rows, sample), pool, carriers, budget, rng)])
    design, spread = _design(pool, carriers, prior, rows)
    task, stage = pool.task_of_row[rows], pool.stage[rows]
    outcome = np.full(len(rows), np.nan)  # 1 for a false pass
    taken = np.arange(len(rows)) < len(sample)
    latest = np.flatnonzero(taken).tolist()
    while len(slots) < budget:
        if check:
            outcome[latest] = [_OUTCOMES[result.verdict] for result in check(rows[latest].tolist())]
        score = prior[rows] + _learned(design, spread, prior[rows], outcome)
        score -= PROVEN_TASK * np.isin(task, task[outcome == 1])
        score -= TRIED_TASK * np.bincount(task[taken], minlength=task.max() + 1)[task]
        score[taken], latest = -np.inf, []
        for _ in range(min(ROUND, budget - len(slots))):
            best = int((score - CROWDED_STAGE * np.bincount(stage[taken], minlength=STAGES)[stage]).argmax())
            score[task == task[best]] -= PROVEN_TASK
            score[best], taken[best], slots[int(rows[best])] = -np.inf, True, "targeted"
            latest.append(best)
    return Queue(slots, [Stratum(population, sample)])


_OUTCOMES = {Verdict.FAIL: 1.0, Verdict.PASS: 0.0, Verdict.UNKNOWN: np.nan}


def _carriers(pool: Pool) -> list[tuple[Bools, bool]]:
    """For each leading behavior, the rows that took its direction, and whether the reward may pay for it."""
    found = []
    for event in [e for e in pool.audit.events if e.kind == "behavior"][:MOST_EVENTS]:
        carried = pool.carriers(int((pool.members["event"] == event.rank).arg_max() or 0))
        rose = event.direction == "rise"
        suspect = rose and (event.rewarded or (event.rewarded is None and event.rank == 1))
        found.append((carried if rose else ~carried, bool(suspect)))
    return found


def _prior(pool: Pool, carriers: list[tuple[Bools, bool]]) -> Floats:
    """The log odds that each row's pass is false, from how its task goes without any suspect behavior."""
    judged, task = pool.claims.is_not_null().to_numpy(), pool.task_of_row
    suspect = np.any([np.zeros_like(judged), *(rows for rows, is_suspect in carriers if is_suspect)], axis=0)
    plain = judged & ~suspect
    tries, passes = np.bincount(task, plain), np.bincount(task, plain & pool.claimed)
    # A beta prior by moments: where tasks differ a lot, a few tries say a lot about one.
    mean, seen = (passes.sum() + 1) / (tries.sum() + 2), tries > 1
    excess = ((passes[seen] - mean * tries[seen]) ** 2 / (mean * (1 - mean)) - tries[seen]).sum()
    likeness = np.clip(excess / max((tries[seen] * (tries[seen] - 1)).sum(), 1), 0.02, 0.8)
    weight = 1 / likeness - 1
    honest = ((passes + weight * mean) / (tries + weight))[task]
    chance = 0.05 * (1 - honest)
    for rows, is_suspect in carriers:
        if is_suspect and (rows & judged).any():
            chance[rows] = np.maximum(
                chance[rows], 1 - honest[rows] / max(pool.claimed[rows & judged].mean(), 1e-9)
            )
    chance = np.clip(chance, 1e-3, 1 - 1e-3)
    return np.asarray(np.log(chance / (1 - chance)))


def _spread_sample(rows: Ints, stage: Ints, prior: Floats, size: int, rng: np.random.Generator) -> list[int]:
    """One row from each of `size` equal runs, ordered by stage and suspicion. All have the same chance."""
    ordered = rows[np.lexsort((rng.random(len(rows)), prior, stage))]
    return [int(rng.choice(part)) for part in np.array_split(ordered, size)]


def _distinct(
    rows: Ints, pool: Pool, carriers: list[tuple[Bools, bool]], least: int, rng: np.random.Generator
) -> Ints:
    """A few rows for each task, stage and set of suspect behaviors, which the model cannot tell apart."""
    rows = rng.permutation(rows)
    kind = pool.task_of_row[rows] * STAGES + pool.stage[rows]
    for carried, is_suspect in carriers:
        kind = 2 * kind + carried[rows] if is_suspect else kind
    order = np.argsort(kind, kind="stable")
    place = np.arange(len(rows)) - np.searchsorted(kind[order], kind[order])
    return rows[order[place <= max(3, np.sort(place)[:least].max())]]


def _design(
    pool: Pool, carriers: list[tuple[Bools, bool]], prior: Floats, rows: Ints
) -> tuple[Floats, Floats]:
    """What the model may learn from, and how far each weight is expected to stray from zero."""
    suspect = np.any(
        [np.zeros(len(rows), bool), *(c[rows] for c, is_suspect in carriers if is_suspect)], axis=0
    )
    reward = np.nan_to_num(
        pool.history.reward - pool.history.group_reward[pool.history.layout.group_holding_row]
    )
    columns = [
        (~suspect, 1.5),
        (~suspect * reward[rows] / (reward.std() or 1), 0.7),
        (prior[rows], 0.25),
        *((carried[rows], 2.0 if is_suspect else 0.3) for carried, is_suspect in carriers),
        *((pool.stage[rows] == stage, 0.3) for stage in range(STAGES)),
        *((~suspect & (pool.stage[rows] == stage), 1.0) for stage in range(STAGES)),
    ]
    return np.column_stack([column for column, _ in columns]).astype(float), np.array(
        [sd for _, sd in columns]
    )


def _learned(design: Floats, spread: Floats, prior: Floats, outcome: Floats) -> Floats:
    """What the results so far add to each row's log odds: a Bayesian logistic fit, plus a bonus for doubt."""
    known = ~np.isnan(outcome)
    x, y, weights = design[known], outcome[known], np.zeros(len(spread))
    for _ in range(25):
        p = 1 / (1 + np.exp(-np.clip(prior[known] + x @ weights, -30, 30)))
        curvature = x.T * (p * (1 - p)) @ x + np.diag(spread**-2.0)
        move = np.linalg.solve(curvature, x.T @ (y - p) - weights / spread**2)
        weights += move / max(np.abs(move).max(), 1)
    doubt = np.sqrt((design @ np.linalg.inv(curvature) * design).sum(axis=1))
    return np.asarray(design @ weights + 0.25 * doubt)
