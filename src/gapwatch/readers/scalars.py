"""Logs of scalars, whatever the file: one row a step, where each value is a mean over a logging window."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from gapwatch.arrays import Floats, Ints
from gapwatch.errors import InputError
from gapwatch.findings import Source
from gapwatch.readers import columns, values
from gapwatch.readers.log import Log, note, nothing_read, skip

_MEAN_REWARDS = (
    "train/reward reward/mean mean_reward reward/total reward/all/mean train/reward/mean "
    "env/all/reward/total critic/score/mean critic/rewards/mean objective/scores rollout/ep_rew_mean "
    "episode_reward_mean charts/episodic_return"
)
_REWARDS = [*columns.NAMES["reward"], *_MEAN_REWARDS.split()]
_COMPONENT = re.compile(r"rewards/(.+)/mean|rewards/(?!chosen|rejected|accuracies|margins)([^/]+)")
_MACHINERY = re.compile(
    r"(time|timing\w*|perf|profiling|progress|system|memory)/.*"
    r"|(.*[/_.])?(epochs?|(lr|learning_rate)([-_/]\w*\d)?|runtime|(step|wall|elapsed|total|iter)_time|elapsed"
    r"|\w+_per_(second|sec)|fps|sps|throughput|mfu|total_flos|n_updates|global_step|done_frac"
    r"|clip_range(_vf)?|exploration_rate|num_input_tokens_seen|(tokens|samples)_seen|total_(tokens|samples)"
    r"|model_preparation_time)|(train/|eval[_/])?(num_tokens|episode)",
    re.I,
)
_SPLITS = ("split", "mode", "phase", "stage")

_SB3_WINDOW = 100
_ROLLING = {
    "rollout/ep_rew_mean": "episode_reward",
    "rollout/ep_len_mean": "episode_length",
    "rollout/success_rate": "success_rate",
}


class Scalar(NamedTuple):
    """The entries of one name. `order` rises, and places each among the entries of all names."""

    order: Ints
    step: Ints
    value: Floats


def components(names: Sequence[str]) -> dict[str, str]:
    """The names under which TRL logs the means of reward functions, each with the function's own name.

    >>> components(["reward", "rewards/tidy/mean", "rewards/tidy/std", "rewards/margins"])
    {'rewards/tidy/mean': 'tidy'}
    """
    return {name: match[1] or match[2] for name in names if (match := _COMPONENT.fullmatch(name))}


def from_entries(entries: pl.DataFrame, chosen: Mapping[str, str], source: Source) -> Log | None:
    """Read a table of log entries. None, with `source` untouched, if its rows are samples or lack a step."""
    roles = columns.recognise(entries.head(256), {r: n for r, n in chosen.items() if n in entries})
    if total := columns.find("time/total_timesteps", entries.columns):
        roles["step"] = chosen.get("step", total)
    roles["step"] = columns.find(chosen.get("step", roles.get("step", "step")), entries.columns) or ""
    if not roles["step"] or columns.has_text(roles) or "episode" in chosen:
        return None
    step = values.steps(entries[roles["step"]])
    unplaced, entries = step.null_count(), entries.filter(step.is_not_null())
    steps, order = step.drop_nulls().to_numpy(), np.arange(entries.height)
    split, evaluated = _evaluations(entries)
    scalars, labels, strays = {}, [], {}
    for column in entries.drop(roles["step"], *split):
        name = column.name
        found, wrong = _seconds(column) if name == roles.get("time") else values.numbers(column)
        if wrong > found.count():
            labels += [column] if values.is_text(column) else []
            continue
        strays[f"values of {name!r} that are not finite numbers"] = wrong
        numbers, logged = found.to_numpy(), found.is_not_null().to_numpy()
        for prefix, rows in (("", logged & ~evaluated), ("eval_", logged & evaluated)):
            if not prefix or (rows.any() and name != roles.get("time")):
                taken = slice(None) if rows.all() else rows
                scalars[prefix + name] = Scalar(order[taken], steps[taken], numbers[taken])
    pace = _pace(scalars, roles.get("time"))
    kinds = [*labels, *(c for c in entries if columns.is_label(c.name) or c.name == roles.get("episode"))]
    if not len(pace.step) or _are_samples(pace, kinds):
        return None
    skip(source, "rows with no whole number for a step", unplaced)
    for what, count in strays.items():
        skip(source, what, count)
    placed: dict[str, str] = {role: roles[role] for role in ("step", "time") if role in roles}
    words = pl.DataFrame([step.drop_nulls(), *labels]).filter(~evaluated) if labels else None
    return to_log(scalars, placed, chosen, source, labels=words)


def _are_samples(pace: Scalar, kinds: Sequence[pl.Series]) -> bool:
    """Whether steps repeat as no resume makes them: mostly at once, or for each episode or label."""
    if 2 * np.count_nonzero(np.diff(pace.step) == 0) >= max(len(pace.step) - 1, 3):
        return True
    steps = pl.Series(pace.step)
    distinct = steps.n_unique()
    pairs = (pl.DataFrame({"step": steps, "kind": kind.gather(pace.order)}).n_unique() for kind in kinds)
    return distinct < len(steps) and any(count > distinct for count in pairs)


def _evaluations(entries: pl.DataFrame) -> tuple[list[str], np.typing.NDArray[np.bool_]]:
    """The column that tells evaluation entries from training ones, if there is one, and which they are."""
    for name in filter(None, (columns.find(name, entries.columns) for name in _SPLITS)):
        found = values.labels(entries[name]).str.contains(r"(?i)^(eval|val|test|dev\b)").fill_null(False)
        if found.any():
            return [name], found.to_numpy()
    return [], np.zeros(entries.height, np.bool_)


def _seconds(column: pl.Series) -> tuple[pl.Series, int]:
    try:
        found, strays = values.times(column)
    except values.AmbiguousDates:
        return column.clear(len(column)), len(column)  # kept as text, for the converter to explain
    return found.dt.epoch("us") / 1e6, strays


def _pace(scalars: Mapping[str, Scalar], time: str | None) -> Scalar:
    """The scalar whose steps show how training went on: the reward, or else the one logged most often."""
    if (reward := _reward(list(scalars))) and len(scalars[reward].step):
        return scalars[reward]
    empty = Scalar(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    return max((s for name, s in scalars.items() if name != time), key=lambda s: len(s.step), default=empty)


def _reward(names: Sequence[str]) -> str | None:
    styled = {columns.plain(name): name for name in reversed(names)}
    return next((styled[name] for name in map(columns.plain, _REWARDS) if name in styled), None)


def to_log(
    scalars: Mapping[str, Scalar],
    roles: Mapping[str, str],
    chosen: Mapping[str, str],
    source: Source,
    *,
    labels: pl.DataFrame | None = None,
    launches: Sequence[int] = (),
) -> Log:
    """Join scalars by step. `roles` names the step and the time. `launches` are where new files begin."""
    table = _join(scalars, roles, launches, source)
    table = table.rename({styled: name for name in _ROLLING if (styled := columns.find(name, table.columns))})
    if labels is not None:
        last = labels.group_by(roles["step"]).agg(pl.all().drop_nulls().last())
        table = table.join(last, on=roles["step"], how="left", maintain_order="left")
    terms = {old: new if new not in table else old for old, new in components(table.columns).items()}
    reward = _reward(table.columns)
    table = _with_fresh_windows(table.rename(terms), roles["step"], source)
    found = dict(roles)
    if reward:
        found["reward"] = _ROLLING[reward] if _ROLLING.get(reward, "") in table else reward
    if outcome := columns.find("outcome", table.columns):
        found["outcome"] = outcome
    for role, name in chosen.items():
        if (column := columns.find(terms.get(name, name), table.columns)) is None:
            raise columns.no_such_column(source.path, role, name, table.columns)
        found[role] = column
    if found["step"] != roles["step"]:
        raise InputError(f"{source.path}: this log has steps of its own. Leave out --column step.")
    kept = {*found.values(), *terms.values()}
    if machinery := [name for name in table.columns if name not in kept and _MACHINERY.fullmatch(name)]:
        note(source, f"Left out, as schedules, counters or timings: {columns.listing(machinery, 8)}.")
    note(source, "Each row holds the means that the trainer logged at a step, not one sample.")
    source.logged_means = True
    source.components = [name for name in terms.values() if name not in found.values()]
    found = {role: found[role] for role in columns.NAMES if role in found}
    return Log(iter([table.drop(pl.selectors.by_name(machinery))]), found, table.height)


def _join(
    scalars: Mapping[str, Scalar], roles: Mapping[str, str], launches: Sequence[int], source: Source
) -> pl.DataFrame:
    """One row a step, with the last value logged for it, and nothing from an attempt that was abandoned."""
    pace = _pace(scalars, roles.get("time"))
    if not len(pace.step):
        raise nothing_read(source)
    # Writers that run side by side also go back a step, but only a resume repeats one or opens a file.
    repeats = ~pl.Series(pace.step).is_first_distinct().to_numpy()
    launched = np.diff(np.searchsorted(launches, pace.order, side="right")) > 0
    resumes = 1 + np.flatnonzero((np.diff(pace.step) < 0) & (repeats[1:] | launched))
    if len(resumes):
        note(
            source,
            f"The steps go back to {', '.join(map(str, pace.step[resumes[:5]]))}, as after a resume, so "
            "what had been logged from there on was left out.",
        )
    ends = np.minimum.accumulate(np.append(pace.step[resumes], np.iinfo(np.int64).max)[::-1])[::-1]
    kept = {}
    for name, (order, step, value) in scalars.items():
        logged = len(step)
        if len(resumes):
            alive = step <= ends[np.searchsorted(pace.order[resumes], order, side="right")]
            step, value = step[alive], value[alive]
        if (np.diff(step) <= 0).any():
            step, last = np.unique(step[::-1], return_index=True)
            value = value[::-1][last]
        kept[name] = step, value
        if name != roles.get("time") and not _MACHINERY.fullmatch(name):
            skip(source, "values logged again later, or left from before a resume", logged - len(step))
    distinct = {step.tobytes(): step for step, _ in kept.values()}
    steps = pl.Series(roles["step"], np.concatenate(list(distinct.values()))).unique().sort()
    table = [steps]
    for name, (step, value) in kept.items():
        spread = value
        if len(step) < len(steps):
            spread = np.full(len(steps), np.nan)
            spread[np.searchsorted(steps.to_numpy(), step)] = value
        table.append(pl.Series(name, spread, nan_to_null=True))
    return pl.DataFrame(table)


def _with_fresh_windows(table: pl.DataFrame, step: str, source: Source) -> pl.DataFrame:
    """Add Stable-Baselines3's rolling means at just the steps where they share no episode.

    Neighboring values are nearly the same episodes again, so their noise would pass for a lasting change.
    """
    if "rollout/ep_len_mean" not in table:
        return table
    fresh, start = np.zeros(table.height, np.bool_), None
    for row, (now, length) in enumerate(table.select(step, "rollout/ep_len_mean").iter_rows()):
        if length is not None and (start is None or now - start >= _SB3_WINDOW * length):
            fresh[row], start = True, now
    note(
        source,
        f"Stable-Baselines3 logs means over the last {_SB3_WINDOW} episodes, so changes in reward and length "
        f"are sought at the {fresh.sum():,} steps where those do not overlap. A monitor.csv shows more.",
    )
    return table.with_columns(
        pl.when(pl.Series(fresh)).then(rolling).alias(name)
        for rolling, name in _ROLLING.items()
        if rolling in table and name not in table
    )
