"""Gates on how long a value stays out of its band."""

import math
from collections.abc import Iterator

import numpy as np

from gapwatch import slices
from gapwatch.arrays import Bools, Floats, Ints
from gapwatch.errors import InputError
from gapwatch.gates.intervals import FEWEST_UNITS
from gapwatch.gates.readings import Measured, reading, unmeasured
from gapwatch.gates.scope import Cut, NoEvidence, Scope, logged, usual_gap
from gapwatch.gates.spec import Band, Gate
from gapwatch.rulings import Reading
from gapwatch.stats import exact_interval


def measure(scope: Scope, gate: Gate, pass_alpha: float, fail_alpha: float) -> Measured:
    table, name = scope.table, gate.columns[0]
    due, doubt = logged(scope, ~np.isnan(table.numbers(name)[scope.picked]), name, 1.0)
    if due is not None:
        start, scope = scope.step[0], scope.within(due)
        if scope.step[0] - start > 2 * usual_gap(slices.dense(scope.step)[0]):
            doubt = doubt or f"{name} has no value before step {scope.step[0]}, and could have been anything."
    if gate.share and scope.unit != "episode":
        raise NoEvidence("A share of episodes needs several. Name their column with --column episode=NAME.")
    limit = gate.longest_steps if gate.longest_seconds is None else gate.longest_seconds
    assert limit is not None
    clock, unit = (scope.step, "steps") if gate.longest_seconds is None else (_micros(scope), "seconds")

    # A point is one series at one moment. Points are ordered by series, then by time.
    moments, moment = slices.dense(clock)
    series, names = _series(scope, gate, moment)
    keys, point = slices.dense(series * len(moments) + moment)
    x = table.numbers(name)[scope.picked]
    with np.errstate(invalid="ignore"):
        level = np.bincount(point, np.nan_to_num(x)) / np.bincount(point, ~np.isnan(x))
    scale = 1 if gate.longest_seconds is None else 1e6
    sure, possible, watched = _spells(keys // len(moments), moments[keys % len(moments)], level, gate.band)
    sure, possible = sure[point] / scale, possible[point] / scale
    if not doubt and (watched / scale <= limit or len(keys) < FEWEST_UNITS):
        doubt = f"No series is long enough to show a stay of over {limit:g} {unit}."
    if not doubt and scope.unit != "episode" and _last_silence(series, clock) / scale > limit:
        doubt = f"The rows of one {' and '.join(names)} stop over {limit:g} {unit} before the others."

    cuts = scope.cuts(gate)
    notes = [f"Each {' and '.join(names)} is its own series."] if names else []
    notes += ["Rows of one series at the same moment were averaged."] if len(keys) < len(x) else []
    ends = (("below", gate.min), ("above", gate.max))
    outside = " or ".join(f"{side} {end:g}" for side, end in ends if end is not None)
    if gate.share is None:
        band = Band(-math.inf, limit)
        readings = [found for cut in cuts for found in _longest(cut, sure, possible, band)]
        return Measured(f"most {unit} on end with {name} {outside}", band, False, readings, doubt, notes)
    band, alphas = Band(gate.share, math.inf), (pass_alpha, fail_alpha / sum(len(cut.places) for cut in cuts))
    readings = [found for cut in cuts for found in _shares(cut, sure > limit, possible > limit, band, alphas)]
    what = f"share of episodes where {name} never stays {outside} for over {limit:g} {unit}"
    return Measured(what, band, True, readings, doubt, notes)


def _micros(scope: Scope) -> Ints:
    time = scope.table.rows["time"][scope.picked]
    if time.null_count():
        raise NoEvidence(
            f"{time.null_count():,} rows have no time. Name its column with --column time=NAME, "
            "or use longest_steps."
        )
    return time.dt.epoch("us").to_numpy()


def _series(scope: Scope, gate: Gate, moment: Ints) -> tuple[Ints, list[str]]:
    """Each row's series, and the columns that tell series apart."""
    table = scope.table
    in_episodes = scope.unit == "episode" and not table.has_groups
    series = scope.units if scope.units is not None and (in_episodes or gate.share) else np.zeros_like(moment)
    names = ["episode"] if series is scope.units else []

    def split(name: str) -> Ints:
        axis = table.axis(name, scope.picked)
        return slices.dense(series * len(axis.labels) + axis.codes)[1]

    def points(series: Ints) -> int:
        return len(slices.dense(series * (moment.max() + 1) + moment)[0])

    for name in gate.series or []:
        series, names = split(name), [*names, name]
    while gate.series is None and not table.has_groups and (found := points(series)) < len(moment):
        gains = {name: points(split(name)) - found for name in table.categories[0]}
        if not any(gains.values()):
            raise InputError(
                "several rows share a moment, and an average of them could hide one series' trouble. Name "
                'the columns that tell them apart, as in series = ["domain"], or average with series = [].'
            )
        best = max(gains, key=gains.__getitem__)
        series, names = split(best), [*names, best]
    return series, list(dict.fromkeys(names))


def _last_silence(series: Ints, clock: Ints) -> float:
    """How long before the end a series stopped, past the time at which its next value was due."""
    count = series.max() + 1
    first, last = np.full(count, clock.max()), np.full(count, clock.min())
    np.minimum.at(first, series, clock)
    np.maximum.at(last, series, clock)
    tick = (last - first) / np.maximum(np.bincount(series) - 1, 1)
    return float((clock.max() - last - tick).max())


def _spells(series: Ints, at: Ints, level: Floats, band: Band) -> tuple[Floats, Floats, float]:
    """For each point, how long the stay out of band that holds it surely and possibly lasted.

    A value stands until the next one is due. A missing value, or a silence, could have been anything.
    Also returns how long the longest series was watched.
    """
    joined = series[1:] == series[:-1]
    gaps = np.diff(at)
    tick = float(np.median(gaps[joined])) if joined.any() else 1.0
    silent = joined & (gaps > 1.5 * tick)
    out = (level < band.min) | (level > band.max)

    def lengths(inside: Bools, linked: Bools, starts: Floats, ends: Floats) -> Floats:
        opens = np.concatenate([[True], ~(linked & inside[1:] & inside[:-1])])
        first = np.flatnonzero(opens)
        last = np.append(first[1:], len(at)) - 1
        return np.where(inside, (ends[last] - starts[first])[opens.cumsum() - 1], 0.0)

    starts = (at - at.min()).astype(float)
    ends = starts + tick
    silence = np.where(silent, gaps - tick, 0.0)
    before, after = np.insert(silence, 0, 0), np.append(silence, 0)
    possible = lengths(out | np.isnan(level), joined, starts - before, ends + after)
    watched = lengths(np.ones_like(out), joined, starts, ends).max()
    return lengths(out, joined & ~silent, starts, ends), np.maximum(possible, after), float(watched)


def _longest(cut: Cut, sure: Floats, possible: Floats, band: Band) -> Iterator[Reading]:
    least, most = np.zeros((2, len(cut.sizes)))
    np.maximum.at(least, cut.cell, sure)
    np.maximum.at(most, cut.cell, possible)
    for where, cells in cut:
        ends = float(least[cells].max()), float(most[cells].max())
        doubt = "" if band.holds(*ends) else "missing values could hide a longer stay"
        yield reading(where, int(cut.sizes[cells].sum()), band, ends[0], ends, ends, doubt)


def _shares(
    cut: Cut, sure: Bools, possible: Bools, band: Band, alphas: tuple[float, float]
) -> Iterator[Reading]:
    may_comply, complies = cut.sums(sure) == 0, cut.sums(possible) == 0
    for where, cells in cut:
        fewest, most, episodes = (
            int(complies[cells].sum()),
            int(may_comply[cells].sum()),
            len(complies[cells]),
        )
        rows = int(cut.sizes[cells].sum())
        if episodes < FEWEST_UNITS:
            yield unmeasured(where, rows, f"there are fewer than {FEWEST_UNITS} episodes", most / episodes)
        else:
            interval, strict = (exact_interval(fewest, most, episodes, alpha) for alpha in alphas)
            yield reading(where, rows, band, most / episodes, interval, strict)
