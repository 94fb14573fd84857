"""Gates on a mean, a rate, a quantile, or a forecast's calibration or error."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gapwatch.arrays import Bools, Floats
from gapwatch.gates.intervals import FEWEST_UNITS, SHORTEST_SPELL, Estimate, estimate
from gapwatch.gates.readings import Measured, reading, unmeasured
from gapwatch.gates.scope import Cut, NoEvidence, Scope, logged
from gapwatch.gates.spec import Gate
from gapwatch.rulings import Reading
from gapwatch.stats import student


@dataclass(frozen=True)
class _Values:
    """A gate's number is sum(top) / sum(bottom), or else the mean or a quantile of `top`."""

    measure: str
    top: Floats  # NaN where missing
    bottom: Floats | None = None
    is_share: bool = False


def measure(scope: Scope, gate: Gate, pass_alpha: float, fail_alpha: float) -> Measured:
    source = scope.table.source
    if source.logged_means and (gate.quantile, gate.above, gate.below) != (None, None, None):
        raise NoEvidence("The rows are logged means, which do not show how single samples are spread.")
    values = _values(scope, gate)
    known = ~np.isnan(values.top)
    due, doubt = logged(scope, known, " or ".join(gate.columns), gate.most_missing)
    if due is not None:
        scope, known = scope.within(due), known[due]
        values = _values(scope, gate)
    if not known.all():
        bottom = None if values.bottom is None else np.where(known, values.bottom, 0)
        values = replace(values, top=np.where(known, values.top, 0), bottom=bottom)
    cuts = scope.cuts(gate)
    alphas = pass_alpha, fail_alpha / sum(len(cut.places) for cut in cuts)
    readings = [found for cut in cuts for found in _read(scope, cut, gate, values, known, alphas)]
    notes = ["Each row is a logged mean, and all rows weigh the same."] if source.logged_means else []
    return Measured(values.measure, gate.band, values.is_share and _fits_share(gate), readings, doubt, notes)


def _fits_share(gate: Gate) -> bool:
    """A count that happens to hold only zeros and ones is told from a rate by a limit that no rate has."""
    return all(0 <= end <= 1 for end in (gate.min, gate.max) if end is not None)


def _values(scope: Scope, gate: Gate) -> _Values:
    x, *others = (scope.table.numbers(name)[scope.picked] for name in gate.columns)

    def rate(what: str, excess: Floats) -> _Values:
        return _Values(f"share of rows with {what}", np.heaviside(excess, 0), is_share=True)

    if gate.kind == "forecast":
        (actual,) = others
        if gate.measure == "error":
            return _Values(f"relative error of {gate.forecast}", np.abs(actual - x), np.abs(actual))
        return rate(f"{gate.actual} above {gate.forecast}", actual - x)
    if gate.above is not None:
        return rate(f"{gate.metric} above {gate.above:g}", x - gate.above)
    if gate.below is not None:
        return rate(f"{gate.metric} below {gate.below:g}", gate.below - x)
    if gate.quantile:
        return _Values(f"{gate.quantile:g} quantile of {gate.metric}", x)
    is_share = all(((part == 0) | (part == 1) | np.isnan(part)).all() for part in (x[:100], x))
    what = "rate" if is_share and _fits_share(gate) else "mean"
    return _Values(f"{what} of {gate.metric}", x, is_share=is_share)


def _read(
    scope: Scope, cut: Cut, gate: Gate, values: _Values, known: Bools, alphas: tuple[float, float]
) -> Iterator[Reading]:
    counts = cut.sizes if known.all() else cut.sums(known)
    bottoms = counts if values.bottom is None else cut.sums(values.bottom)
    top, ranked = values.top, None
    if gate.quantile:
        ranked = [np.sort(top[rows[known[rows]]]) for rows in cut.members]
        points = np.array([_at(part, gate.quantile) for part in ranked])
        top = (known & (top <= points[cut.codes])).astype(float)
    tops = cut.sums(top)
    spell = None if scope.units is not None else 1 if scope.table.source.logged_means else SHORTEST_SPELL
    for number, (where, cells) in enumerate(cut):
        rows, bottom = int(counts[cells].sum()), bottoms[cells].sum()
        value = points[number] if ranked else tops[cells].sum() / bottom if bottom else math.nan
        found = estimate(tops[cells], bottoms[cells], counts[cells], spell=spell)
        if found is None:
            thin = f"fewer than {FEWEST_UNITS} {scope.unit}s have a value"
            yield unmeasured(
                where, rows, f"{gate.actual} is always 0" if rows and not bottom else thin, value
            )
            continue
        missing = 1 - rows / cut.sizes[cells].sum()
        doubt = f"{missing:.1%} of the values are missing" if missing > gate.most_missing else ""
        # A jump looks like memory. It may keep a gate from passing, but must not excuse a failure.
        levels = (alphas[0], found.memory), (alphas[1], found.steady_memory)
        if ranked and gate.quantile:
            interval, strict = (_woodruff(ranked[number], gate.quantile, found, *level) for level in levels)
        elif values.is_share:
            either_way = missing if gate.max_missing is None else 0.0
            interval, strict = (
                (low * (1 - either_way), high + either_way * (1 - high))
                for low, high in (found.rate_interval(*level) for level in levels)
            )
            extreme = max(gate.band.min, 1 - gate.band.max) > found.ceiling(alphas[0])
            if not doubt and extreme and gate.band.holds(value, value):
                doubt = f"there are too few {scope.unit}s to rule out rare bad ones"
        else:
            interval, strict = (found.mean_interval(*level) for level in levels)
        yield reading(where, rows, gate.band, value, interval, strict, doubt)


def _at(ranked: Floats, share: float) -> float:
    """The least value that this share of the values do not exceed."""
    if not (len(ranked) and 0 < share < 1):
        return math.copysign(math.inf, share - 0.5)
    return float(ranked[math.ceil(share * len(ranked)) - 1])


def _woodruff(
    ranked: Floats, q: float, under: Estimate, alpha: float, inflation: float
) -> tuple[float, float]:
    """A quantile's interval, from that of the share of values `under` it."""
    worth = under.worth(inflation) if under.value < 1 else under.trials
    half = student(alpha, under.units - 1) * math.sqrt(q * (1 - q) / worth) + 0.5 / len(ranked)
    ceiling = under.ceiling(alpha)
    return _at(ranked, q - half if 1 - q <= ceiling else 0), _at(ranked, q + half if q <= ceiling else 1)
