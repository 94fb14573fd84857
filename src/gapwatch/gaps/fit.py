"""Regressions on the changes from one tick to the next, which trends and slow drifts hardly enter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapwatch.arrays import Floats, Ints
from gapwatch.gaps.panel import Panel, Singles
from gapwatch.jit import kernel
from gapwatch.parallel import cores, ordered_map

NOTHING_LEFT = 1e-9
"""A share of variance below this is rounding."""
STRETCH = 512  # pairs whose changes fit the processor's nearest cache

U = np.uint64


class Column(NamedTuple):
    """A series as it was `lag` ticks earlier. With a `knee`, only its excess over that value."""

    series: int
    lag: int = 0
    knee: float = -np.inf


class Link(NamedTuple):
    """How one column goes with another, given the rest."""

    slope: float = 0.0
    error: float = np.inf
    correlation: float = 0.0
    z: float = 0.0


@dataclass(frozen=True)
class Design:
    """Changes in columns K over pairs N of rows, with their products summed in each cluster C."""

    columns: list[Column]
    before_N: Ints  # places
    after_N: Ints
    first_of_cluster: Ints
    changes_KN: Singles
    products_CKK: Floats

    def _remainder(self, column: Column, given: Sequence[Column]) -> Floats:
        """The weights of the combination that is `column` less its regression on `given`."""
        products, weights = self.products_CKK.sum(axis=0), np.zeros(len(self.columns))
        own, others = self.columns.index(column), [self.columns.index(c) for c in given]
        weights[others] -= np.linalg.lstsq(products[np.ix_(others, others)], products[others, own], 1e-11)[0]
        weights[own] += 1
        return weights

    def left(self, column: Column, given: Sequence[Column]) -> float:
        """The share of a column's variance that `given` does not explain."""
        weights, products = self._remainder(column, given), self.products_CKK.sum(axis=0)
        own = self.columns.index(column)
        return float(weights @ products @ weights / products[own, own]) if products[own, own] else 0.0

    def residuals(self, column: Column, given: Sequence[Column]) -> Singles:
        residuals: Singles = self._remainder(column, given).astype(np.float32) @ self.changes_KN
        return residuals

    def link(self, cause: Column, effect: Column, given: Sequence[Column]) -> Link:
        """`z` is the clusters' summed score over its own norm, whose tails are no heavier than normal."""
        if min(self.left(cause, given), self.left(effect, given)) < NOTHING_LEFT:
            return Link()
        x, y = self._remainder(cause, given), self._remainder(effect, given)
        xx, xy, yy = (self.products_CKK @ a @ b for a, b in ((x, x), (x, y), (y, y)))
        slope = xy.sum() / xx.sum()
        return Link(
            float(slope),
            float(np.linalg.norm(xy - slope * xx) / xx.sum()),
            float(xy.sum() / np.sqrt(xx.sum() * yy.sum())),
            float(xy.sum() / (np.linalg.norm(xy) or 1)),
        )


def design(panel: Panel, columns: Sequence[Column], needed: int = 2) -> Design:
    """Pair each row at which the columns are known with the last such row of its episode.

    The first `needed` columns must be known. A later one that would leave under a fifth of those rows is
    filled in instead.
    """
    columns = list(dict.fromkeys(columns))
    keep, lines, fewest = np.ones(len(panel.place_R), np.bool_), [], 0.0
    for number, column in enumerate(columns):
        known = _known(panel.values_SP[column.series], panel.place_R, column.lag) & keep
        count = np.count_nonzero(known)
        if number < needed:
            fewest = count / 5
        keep = known if count >= fewest else keep
        lines.append((panel.values_SP if count >= fewest else panel.filled_SP)[column.series])
    rows = np.flatnonzero(keep)
    pairs = np.flatnonzero(np.diff(panel.episode_R[rows]) == 0)
    pairs = pairs[np.argsort(panel.cluster_R[rows[pairs + 1]], kind="stable")]
    before, after = panel.place_R[rows[pairs]], panel.place_R[rows[pairs + 1]]
    firsts = np.flatnonzero(np.diff(panel.cluster_R[rows[pairs + 1]], prepend=-1, append=-1))
    changes = np.empty((len(columns), len(pairs)), np.float32)
    for column, line, out in zip(columns, lines, changes, strict=True):
        _changes(line, before, after, column.lag, column.knee, out)
    products = np.zeros((max(len(firsts) - 1, 0), len(columns), len(columns)))
    for cluster in range(len(products)):
        block = changes[:, firsts[cluster] : firsts[cluster + 1]].astype(np.float64)
        products[cluster] = block @ block.T
    return Design(columns, before, after, firsts, changes, products)


def scores(panel: Panel, fitted: Design, residuals: Singles, series: Sequence[int]) -> Floats:
    """For each series, cluster and lag from the most negative up, the sum of change times residual."""

    def of(number: int) -> Floats:
        out = np.zeros((len(fitted.products_CKK), 2 * panel.most_lag + 1))
        line = panel.filled_SP[number]
        _scores(line, fitted.before_N, fitted.after_N, residuals, fitted.first_of_cluster, out)
        return out[:, ::-1]

    return np.array(list(ordered_map(of, series, cores())))


@kernel
def _known(line: Singles, place: Ints, lag: int) -> np.ndarray:
    known = np.empty(len(place), np.bool_)
    for row in range(len(place)):
        known[row] = not np.isnan(line[U(place[row] - lag)])
    return known


@kernel
def _changes(line: Singles, before: Ints, after: Ints, lag: int, knee: float, out: Singles) -> None:
    """Write each pair's change less the mean change, which is a linear trend."""
    total = 0.0
    for pair in range(len(out)):
        old, new = line[U(before[pair] - lag)], line[U(after[pair] - lag)]
        out[pair] = 0 if np.isnan(new - old) else max(new, knee) - max(old, knee)
        total += out[pair]
    out -= np.float32(total / max(len(out), 1))


@kernel
def _scores(line: Singles, before: Ints, after: Ints, residuals: Singles, firsts: Ints, out: Floats) -> None:
    lags, zero = out.shape[1], np.float32(0)
    sums, moves = np.zeros(lags, np.float32), np.zeros(lags + STRETCH, np.float32)
    for cluster in range(len(out)):
        pair = firsts[cluster]
        while pair < firsts[cluster + 1]:
            # Pairs that follow one another place by place share their changes, each a lag further on.
            length, most = 1, min(STRETCH, firsts[cluster + 1] - pair)
            while length < most and (
                before[pair + length] - before[pair] == after[pair + length] - after[pair] == length
            ):
                length += 1
            old, new = U(before[pair] - lags // 2), U(after[pair] - lags // 2)
            for i in range(U(lags + length - 1)):
                change = line[new + i] - line[old + i]
                moves[i] = change if change == change else zero
            for at in range(0, length - 3, 4):
                a, b, c, d = (
                    residuals[pair + at],
                    residuals[pair + at + 1],
                    residuals[pair + at + 2],
                    residuals[pair + at + 3],
                )
                for i in range(U(lags)):
                    j = U(at) + i
                    sums[i] += a * moves[j] + b * moves[j + U(1)] + c * moves[j + U(2)] + d * moves[j + U(3)]
            for at in range(length - length % 4, length):
                for i in range(U(lags)):
                    sums[i] += residuals[U(pair + at)] * moves[U(at) + i]
            pair += length
        for i in range(lags):
            out[cluster, i], sums[i] = sums[i], 0
