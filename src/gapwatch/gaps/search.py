"""Find the metrics that the reward goes with, once the outcome and the declared terms have had their due.

Each round scores every series at every lag against what is left of the reward, tries the best in one
regression, and keeps those that hold their own there. So of correlated metrics, only the paid one stays.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import polars as pl
from msgspec.structs import replace

from gapwatch.arrays import Floats
from gapwatch.findings import Curve, Gap, GapSearch, Interval
from gapwatch.gaps.fit import NOTHING_LEFT, Column, Design, design, scores
from gapwatch.gaps.panel import Panel, arrange
from gapwatch.layout import Layout
from gapwatch.stats import Z95

REWARD, OUTCOME = Column(0), Column(1)
ROUNDS, TRIED_AT_ONCE = 12, 8
PROMISING = 3.5
"""The z at which a metric is worth a regression, and another lag of the outcome or a term is kept."""
SHARE = 0.2
"""The part of the false-alarm level that gaps use. Changes and the parting raise alarms of their own."""
FEWEST_CHANGES = 30
ALIKE = 0.95


def find_gaps(
    rows: pl.DataFrame, layout: Layout, columns: dict[str, Floats], terms: Sequence[str], alpha: float
) -> tuple[list[Gap], GapSearch]:
    """Test each of `columns` but the reward, the outcome and the `terms`, within one level `alpha`."""
    search = GapSearch(terms=list(terms))
    given = ["reward", "outcome", *(term for term in terms if term in columns)]
    metrics = [name for name in columns if name not in given]
    for role in given[:2]:
        if role not in columns or np.nanmin(columns[role]) == np.nanmax(columns[role]):
            why = "never varies" if role in columns else "has no value at any logged step"
            return [], replace(search, inconclusive=f"The {role} {why}.", untested=metrics)
    panel = arrange(rows, layout, {name: columns[name] for name in given + metrics})
    base = [OUTCOME, *_bends(panel), *map(Column, range(2, len(given)))]
    fitted = design(panel, [REWARD, *base])
    tested = [s for s in range(len(given), len(panel.names)) if _is_testable(panel, fitted, s)]
    names = [panel.names[s] for s in tested]
    untested = [name for name in metrics if name not in names]
    search = replace(search, tick=panel.tick, most_lag=panel.most_lag, tested=names, untested=untested)
    needed = -NormalDist().inv_cdf(alpha * SHARE / 2 / max(len(tested), 1) / (2 * panel.most_lag + 1))
    if why := _why_untestable(fitted, base, len(given), bool(tested), needed):
        return [], replace(search, inconclusive=why, tested=[], untested=metrics)

    chosen, fitted = _select(panel, fitted, base, range(1, len(given)), tested, needed)
    paid = [c for c in chosen if c.series in tested]
    controls = [*base, *(c for c in chosen if c not in paid)]
    gaps, excused = [], []
    for series in dict.fromkeys(c.series for c in paid):
        own = [c for c in paid if c.series == series]
        others = [c for c in paid if c not in own and (c.lag >= 0 or own[0].lag < 0)]
        declared = [c for c in controls if c.series != OUTCOME.series]
        if all(_goes_with_outcome(fitted, c, declared + others) for c in own):
            excused.append(panel.names[series])
        else:
            gaps.append(_describe(panel, fitted, own, controls + others, tested))
    return sorted(gaps, key=lambda gap: -abs(gap.strength)), replace(search, with_outcome=excused)


def _bends(panel: Panel) -> list[Column]:
    """Columns that let the reward be a curve of the outcome."""
    outcome = panel.values_SP[OUTCOME.series]
    outcome = outcome[~np.isnan(outcome)]
    outcome = outcome[:: 1 + len(outcome) // 10_000]
    if len(outcome) < 200:
        return []
    knees = np.unique(np.quantile(outcome, [0.05, 0.25, 0.5, 0.75, 0.95], method="nearest"))
    return [Column(OUTCOME.series, 0, float(k)) for k in knees if outcome.min() < k < outcome.max()]


def _is_testable(panel: Panel, fitted: Design, series: int) -> bool:
    """Whether a metric changes often enough, and is more than the reward under another name."""
    line = panel.filled_SP[series]
    for every in (1 + len(fitted.after_N) // 5000, 1):
        change = np.nan_to_num(line[fitted.after_N[::every]] - line[fitted.before_N[::every]])
        if np.count_nonzero(change) >= FEWEST_CHANGES / 2:
            return _correlation(change, fitted.changes_KN[0, ::every]) < 1 - 1e-6
    return False


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    return abs(float(np.corrcoef(x, y)[0, 1])) if len(x) > 2 and x.std() and y.std() else 0.0


def _why_untestable(fitted: Design, base: list[Column], given: int, any_metric: bool, needed: float) -> str:
    fewest = max(FEWEST_CHANGES, int(1.5 * needed**2))
    if (clusters := len(fitted.products_CKK)) < fewest:
        return (
            f"The reward and the outcome can be compared in {clusters} independent places, "
            f"and a gap takes at least {fewest} to show. Log the outcome more often."
        )
    if not any_metric:
        return "No other metric varies enough to be tested."
    if not fitted.changes_KN[0].any():
        return "The reward never differs between the rows that can be compared."
    terms = [c for c in base if 1 < c.series < given]
    if terms and fitted.left(REWARD, terms) < 1e-6 < fitted.left(OUTCOME, terms):
        return (
            "The declared terms add up to the whole reward, which leaves nothing to test. "
            "Declare only those, such as cost, that are not meant to stand for the outcome."
        )
    return ""


def _z(sums_CL: Floats) -> Floats:
    return np.asarray(sums_CL.sum(axis=-2) / np.maximum(np.linalg.norm(sums_CL, axis=-2), 1e-30))


def _select(
    panel: Panel, fitted: Design, base: list[Column], given: range, tested: list[int], needed: float
) -> tuple[list[Column], Design]:
    """Return the columns beyond `base` that the reward needs, and a design that holds them."""
    chosen: list[Column] = []
    tried, series = set(base), [*given, *tested]
    for _ in range(ROUNDS):
        if fitted.left(REWARD, base + chosen) < NOTHING_LEFT:
            break
        sums = scores(panel, fitted, fitted.residuals(REWARD, base + chosen), series)
        z = np.abs(_z(sums))
        size = np.where(z > min(PROMISING, needed - 0.5), np.abs(sums.sum(axis=1)), 0)
        fresh: dict[Column, float] = {}
        for row, number in enumerate(series):
            best = [i for i in np.argsort(-size[row])[: 8 if number in given else 1].tolist() if size[row, i]]
            fresh |= {Column(number, i - panel.most_lag): z[row, i] for i in best}
        fresh = {c: fresh[c] for c in sorted(fresh, key=lambda c: -fresh[c]) if c not in tried}
        metrics = [c for c in fresh if c.series not in given][:TRIED_AT_ONCE]
        # The reward may be paying, late, for the outcome or the term that a metric moves.
        rivals = [c for c in fresh if c.series in given] + [Column(OUTCOME.series, c.lag) for c in metrics]
        tried.update(metrics, rivals)
        trial = [c for c in dict.fromkeys(chosen + metrics + rivals) if c not in base]
        if trial == chosen:
            break
        wider = design(panel, [REWARD, *base, *trial])
        leading = _prune(wider, base, [c for c in trial if c.lag >= 0 or c.series in given], given, needed)
        # A metric that trails the reward may be its effect, and must not explain away its causes.
        trailing = [c for c in trial if c.lag < 0 and c.series not in given]
        trailing = [c for c in trailing if abs(wider.link(c, REWARD, base + leading).z) >= needed]
        kept = leading + _prune(wider, base + leading, trailing, given, needed)
        if set(kept) == set(chosen):
            if tried.issuperset(fresh):
                break
            continue
        chosen, fitted = kept, design(panel, [REWARD, *base, *kept])
    return chosen, fitted


def _prune(
    fitted: Design, fixed: list[Column], trial: list[Column], given: range, needed: float
) -> list[Column]:
    """Drop the least useful column until each is significant. A tie goes against the metric.

    The outcome stays at each lag that a metric has, so that the metric must do more than stand in for it.
    """
    kept = sorted(trial, key=lambda c: c.series)
    while kept:
        links = {c: fitted.link(c, REWARD, fixed + [o for o in kept if o != c]) for c in reversed(kept)}
        weak = [c for c, link in links.items() if abs(link.z) < (PROMISING if c.series in given else needed)]
        lags = {c.lag for c in kept if c.series not in given}
        if not (weak := [c for c in weak if c.series != OUTCOME.series or c.lag not in lags]):
            break
        kept.remove(min(weak, key=lambda c: abs(links[c].correlation)))
    return kept


def _goes_with_outcome(fitted: Design, column: Column, given: list[Column]) -> bool:
    """Whether the reward and the outcome could be two noisy readings of one thing that the metric moves.

    If so, the metric raises the outcome as it raises the reward, and at a given reward it does not lower it.
    """
    sign = np.sign(fitted.link(column, REWARD, [*given, OUTCOME]).z)
    helps = sign * fitted.link(column, OUTCOME, given).z > PROMISING
    return bool(helps and sign * fitted.link(column, OUTCOME, [*given, REWARD]).z > -PROMISING)


def _describe(panel: Panel, fitted: Design, own: list[Column], given: list[Column], tested: list[int]) -> Gap:
    links = {c: fitted.link(c, REWARD, given + [o for o in own if o != c]) for c in own}
    best = max(own, key=lambda c: abs(links[c].slope))
    link, unit = links[best], float(panel.scale_S[REWARD.series] / panel.scale_S[best.series])
    every = 1 + len(fitted.after_N) // 5000
    before, after = fitted.before_N[::every] - best.lag, fitted.after_N[::every] - best.lag
    changes = {s: np.nan_to_num(panel.filled_SP[s, after] - panel.filled_SP[s, before]) for s in tested}
    mine = changes.pop(best.series)
    return Gap(
        metric=panel.names[best.series],
        lag=best.lag,
        effect=Interval(*((link.slope + side * Z95 * link.error) * unit for side in (0, -1, 1))),
        strength=link.correlation,
        z=link.z,
        other_lags=sorted(c.lag for c in own if c != best),
        alike=[panel.names[s] for s, change in changes.items() if _correlation(change, mine) > ALIKE],
        by_lag=_by_lag(panel, fitted, best, given) if panel.most_lag else None,
    )


def _by_lag(panel: Panel, fitted: Design, column: Column, given: list[Column]) -> Curve:
    residuals = fitted.residuals(REWARD, given)
    (sums,) = scores(panel, fitted, residuals, [column.series])
    sums /= np.linalg.norm(residuals) * np.linalg.norm(fitted.changes_KN[fitted.columns.index(column)])
    mean, half = sums.sum(axis=0), Z95 * sums.std(axis=0) * np.sqrt(len(sums))
    lines = (np.clip(line, -1, 1).round(4).tolist() for line in (mean, mean - half, mean + half))
    return Curve(list(range(-panel.most_lag, panel.most_lag + 1)), *lines)
