"""TRL's buffer of completions, which ms-swift and W&B tables also hold: batches with no total reward."""

import math
import re
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from gapwatch.findings import Source
from gapwatch.readers import columns, trainer_state, values
from gapwatch.readers.frames import coalesce
from gapwatch.readers.log import Log, note, nothing_read, scratch, skip

TOTAL, GROUP = "weighted sum", "generation group"
ABANDONED = "batches left from before a resume"
_GROUPS_TO_TRUST_SIZE = 20

Batches = Callable[[Container[Hashable], Source], Iterable[tuple[Hashable, pl.DataFrame]]]
"""Reads the batches that have these keys, in step order, and counts what it cannot read."""


@dataclass(frozen=True)
class State:
    """What `trainer_state.json` says, if there is one."""

    rewards: frozenset[str] = frozenset()
    evaluated: frozenset[int] = frozenset()
    last_step: int = 0
    eval_every: int = 0

    def is_evaluation(self, step: int) -> bool:
        later = step > self.last_step and self.eval_every > 0 and step % self.eval_every == 0
        return later or step in self.evaluated


def training_batches(steps: Mapping[Hashable, int], state: State, source: Source) -> set[Hashable]:
    """Of batches appended in this order, the ones from the last attempt's training."""
    kept: list[Hashable] = []
    for key, step in steps.items():
        if kept and step < steps[kept[-1]]:
            while kept and steps[kept[-1]] >= step:
                kept.pop()
                skip(source, ABANDONED)
        kept.append(key)
    # A step's training batch comes before its evaluation, but only if the step is one that is logged.
    counts, firsts = Counter(steps[key] for key in kept), {steps[key]: key for key in reversed(kept)}
    training = {key for step, key in firsts.items() if counts[step] > 1 or step not in state.evaluated}
    training = training or set(firsts.values())
    skip(source, "batches from evaluation or the closing summary", len(kept) - len(training))
    return training


def open_log(
    batches: Batches,
    keys: Container[Hashable],
    trainer: str,
    rewards: Set[str],
    chosen: Mapping[str, str],
    source: Source,
    evaluations: Container[Hashable] = (),
) -> Log | None:
    """None if the batches lack a step or a response. `rewards` names the reward functions, if known."""
    scores, names, sample = _survey(batches(keys, source), rewards, evaluations, source)
    for role, name in chosen.items():
        if columns.find(name, names) is None:
            raise columns.no_such_column(source.path, role, name, names)
    core = {"step": "step", "prompt": "prompt", "response": "completion"}
    roles = {role: name for role, name in core.items() if name in names} | dict(chosen)
    if not roles.keys() >= {"step", "response"}:
        source.skipped.clear()
        source.notes.clear()
        return None
    size, weights = _fit(list(scores.values()), trainer, rewards, "reward" not in chosen, source)
    if weights:
        roles["reward"] = TOTAL
    elif "advantage" in names:
        roles.setdefault("reward", "advantage")
    if size:
        roles.setdefault("group", GROUP)
    # Components keep their own names as metrics, even one that is called `correct` or `score`.
    extras = sample.select(~pl.selectors.numeric()) if "advantage" in names else sample
    roles = columns.recognise(extras, roles)
    terms = _components(names, list(scores.values()), rewards, weights)
    source.components = [name for name in terms if name not in roles.values()]

    def again() -> Iterator[pl.DataFrame]:
        missing = len(scores)
        for _, frame in batches(scores, scratch(source)):
            missing -= 1
            yield frame
        skip(source, "batches that were being rewritten while they were read", missing)

    def frames() -> Iterator[pl.DataFrame]:
        for frame in coalesce(again()):
            if weights:
                frame = frame.with_columns(_total(frame, weights).alias(TOTAL))
            yield frame

    def grouped(frames: Iterator[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
        start = 0  # every batch holds whole groups, so they can be counted across batches
        for frame in frames:
            yield frame.with_columns((pl.int_range(start, start + frame.height) // size).alias(GROUP))
            start += frame.height

    stream = grouped(frames(), size) if size and roles["group"] == GROUP else frames()
    return Log(stream, roles, sum(map(len, scores.values())))


def _survey(
    batches: Iterable[tuple[Hashable, pl.DataFrame]],
    rewards: Set[str],
    evaluations: Container[Hashable],
    source: Source,
) -> tuple[dict[Hashable, pl.DataFrame], list[str], pl.DataFrame]:
    """The numeric columns of each fresh training batch, all column names, and a sample."""
    scores: dict[Hashable, pl.DataFrame] = {}
    names: dict[str, None] = {}
    sample = previous = None
    for key, frame in batches:
        frame = _with_numbers(frame, rewards)
        batch = frame.drop("step", strict=False)
        repeated = previous is not None and _same(batch, previous)
        previous = batch
        if key in evaluations:
            skip(source, "rows at steps where evaluation overwrote the training batch", frame.height)
        elif repeated:
            skip(source, "rows that repeat the batch logged before", frame.height)
        else:
            scores[key] = pl.DataFrame([c for c in batch if values.is_number(c)] or [frame.to_series()])
            names |= dict.fromkeys(frame.columns)
            sample = frame if sample is None else sample
    if sample is None:
        raise nothing_read(source)
    return scores, list(names), sample


def _with_numbers(frame: pl.DataFrame, rewards: Set[str]) -> pl.DataFrame:
    """Read the advantage and the reward functions, which come before it, if they were saved as text."""
    leading = frame.columns[: frame.columns.index("advantage") + 1] if "advantage" in frame else []
    for name in {*leading, *rewards}.intersection(frame.columns) - {"step", "prompt", "completion"}:
        if values.is_text(frame[name]) and not columns.is_label(name):
            found, strays = values.numbers(frame[name])
            frame = frame.with_columns(found) if found.count() > strays else frame
    return frame


def _same(batch: pl.DataFrame, other: pl.DataFrame) -> bool:
    return batch.columns == other.columns and all(
        mine.dtype == theirs.dtype
        and (mine.to_list() == theirs.to_list() if mine.dtype.is_nested() else mine.equals(theirs))
        for mine, theirs in zip(batch[:, ::-1], other[:, ::-1], strict=True)  # numbers first: they are cheap
    )


def read_state(folder: Path) -> State | None:
    paths = [
        path
        for place in (folder, folder.parent)[: 1 + (folder.name == "completions")]
        for pattern in ("trainer_state.json", "checkpoint-*/trainer_state.json")
        for path in place.glob(pattern)
    ]
    if (found := trainer_state.latest(paths)) is None:
        return None
    state = found[1]
    history = state["log_history"]
    keys = {key for entry in history for key in entry}
    evaluated = (entry.get("step") for entry in history if any(key.startswith("eval_") for key in entry))
    steps = frozenset(step for step in map(values.whole, evaluated) if step is not None)
    every, last = (values.whole(state.get(key)) or 0 for key in ("eval_steps", "global_step"))
    regular = every > 0 and any(steps) and all(step % every == 0 for step in steps)
    rewards = frozenset(match[1] for key in keys if (match := re.fullmatch(r"rewards/(.+)/mean", key)))
    return State(rewards, steps, last, every if regular else 0)


def _components(
    names: Sequence[str], scores: Sequence[pl.DataFrame], rewards: Set[str], weights: Mapping[str, float]
) -> list[str]:
    """The columns known to be reward terms. One with a weight of zero is logged, but is no term."""
    names = [name for name in names if name not in ("step", "prompt", "completion", "advantage")]
    if not (known := rewards):
        # Reward functions come before extras, and an extra that never has a value is unlikely.
        last = max((place for place, name in enumerate(names) if weights.get(name)), default=-1)
        floats = {c.name for frame in scores for c in frame if c.dtype.is_float()}
        scored = {name for name in floats if any(name in f and f[name].is_finite().any() for f in scores)}
        known = frozenset(names[: last + 1]) | (floats - scored)
    return [name for name in names if name in known and weights.get(name) != 0]


def _fit(
    scores: Sequence[pl.DataFrame], trainer: str, rewards: Set[str], want_reward: bool, source: Source
) -> tuple[int | None, dict[str, float]]:
    """The size of a group and the weight of each component, as far as the advantages show them."""
    from gapwatch.readers.weights import group_size, recover  # NumPy is slow to import

    table = pl.concat(scores, how="diagonal_relaxed").cast(pl.Float64, strict=False)
    if "advantage" not in table:
        return None, {}
    advantages = table["advantage"].to_numpy()
    size = group_size(advantages, [len(frame) for frame in scores])
    names = [name for name in table.columns if name != "advantage" and table[name].is_finite().any()]
    leading = table.columns[: table.columns.index("advantage")]  # what follows it is never a reward function
    names = (
        [name for name in names if name in rewards] or [name for name in names if name in leading] or names
    )
    enough = size and (abs(advantages.reshape(-1, size)) > 0.01).any(axis=1).sum() >= _GROUPS_TO_TRUST_SIZE
    trusted = size if enough else None
    if not want_reward:
        return trusted, {}
    fit = None
    if size and names:
        fit = recover(table[names].to_numpy().reshape(-1, size, len(names)), advantages.reshape(-1, size))
    if fit is None:
        note(
            source,
            f"{trainer} logs no total reward, and no weights for its components reproduce the advantages, so "
            "the advantages stand in for it. They compare siblings, and show no trend over training.",
        )
        return trusted, {}
    weights = dict(zip(names, map(float, fit.values), strict=True))
    known = {name: weight for name, weight in weights.items() if not math.isnan(weight)}
    note(
        source,
        f"{trainer} logs no total reward. Its weights were recovered from the advantages"
        f"{'' if fit.scaled else ', up to a common factor'}: "
        f"{', '.join(f'{name} {weight:g}' for name, weight in known.items())}.",
    )
    if unknown := [name for name in weights if name not in known]:
        note(source, f"Left out of the reward, because siblings never differ in it: {', '.join(unknown)}.")
    return trusted, known


def _total(frame: pl.DataFrame, weights: Mapping[str, float]) -> pl.Expr:
    """TRL's total: the weighted sum of the components that were scored, and null if none was."""
    terms = [
        pl.lit(values.numbers(frame[name])[0]) * weight for name, weight in weights.items() if name in frame
    ]
    if not terms:
        return pl.lit(None, pl.Float64)
    return pl.when(pl.any_horizontal(term.is_not_null() for term in terms)).then(pl.sum_horizontal(terms))
