"""Inline SVG charts that fill their container's width.

Shapes are drawn in a square that stretches, and labels are placed by percentage outside it, so text keeps
its size on any screen. Colors and heights come from the style sheet.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from markupsafe import Markup, escape
from msgspec import Struct
from numpy.typing import NDArray

from gapwatch.findings import Curve
from gapwatch.report.text import number

_SIDE = 1000


class Axis(Struct, frozen=True):
    low: float
    high: float
    ticks: tuple[tuple[float, str], ...] = ()

    def place(self, value: float) -> float:
        """Where the value lies, from 0 to 1. Values past an end are held at it."""
        if self.high == self.low:
            return 0.5
        return min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))


class Plot(Struct, frozen=True):
    """A drawn curve, which any number of charts can frame."""

    x: Axis
    y: Axis
    line: str = ""
    band: str = ""


class Rule(Struct, frozen=True):
    """A vertical line at a step. `kind` is its CSS class."""

    step: float
    kind: str


def _stride(span: float, parts: int) -> float:
    power = 10.0 ** math.floor(math.log10(span / parts))
    return next(m * power for m in (1, 2, 5, 10) if m * power * parts >= span * (1 - 1e-9))


def step_axis(first: int, last: int) -> Axis:
    """
    >>> [label for _, label in step_axis(1, 130).ticks]
    ['1', '50', '100', '130']
    """
    span = last - first
    stride = max(1, round(_stride(max(span, 1), 6)))
    inner = range(first - first % stride, last, stride)
    steps = {first, last, *(step for step in inner if min(step - first, last - step) > span * 0.1)}
    return Axis(first, last, tuple((step, str(step)) for step in sorted(steps)))


def value_axis(curve: Curve, *, share: bool = False, parts: int = 4) -> Axis:
    """Round bounds around the curve. A very wide band is cut, so that it cannot flatten the line."""
    means = [value for value in curve.mean if value is not None] or [0.0]
    ends = [value for value in (*curve.low, *curve.high) if value is not None] + means
    least, most = 0.0 if share else min(means), max(means)
    room = (most - least) / 4
    low, high = max(min(ends), least - room), min(max(ends), most + room)
    if share:
        low, high = 0.0, min(1.0, high or 1.0)
    elif high - low <= max(abs(high) * 1e-9, 1e-300):
        low, high = low - (abs(low) / 2 or 1), high + (abs(high) / 2 or 1)
    stride = _stride(high - low, parts + 1)
    values = [i * stride for i in range(math.ceil(low / stride - 1e-9), math.floor(high / stride + 1e-9) + 1)]
    digits = next((n for n in range(3, 12) if len({number(v, n) for v in values}) == len(values)), 12)
    show: Callable[[float], str] = (lambda v: f"{v * 100:g}%") if share else (lambda v: number(v, digits))
    return Axis(low, high, tuple((value, show(value)) for value in values))


def _stretches(
    steps: list[int], x: Axis, y: Axis, *series: Sequence[float | None]
) -> list[NDArray[np.int64]]:
    """The unbroken stretches where every series (axis S) was measured, each of shape (S, points, 2)."""
    values_SP = np.array(series, dtype=np.float64)
    across_P = np.interp(steps, (x.low, x.high), (0, 1)) if x.high > x.low else np.full(len(steps), 0.5)
    down_SP = np.clip((y.high - values_SP) / (y.high - y.low), -1, 2)
    points_SP2 = np.stack(np.broadcast_arrays(across_P, down_SP), axis=-1) * _SIDE
    edges = np.flatnonzero(np.diff(np.isfinite(values_SP).all(axis=0), prepend=False, append=False))
    return [points_SP2[:, start:end].round().astype(np.int64) for start, end in edges.reshape(-1, 2)]


def _fill(pattern: str, points_P2: NDArray[np.int64]) -> str:
    return (pattern * len(points_P2)) % tuple(points_P2.ravel().tolist())


def plot(curve: Curve, x: Axis, y: Axis) -> Plot:
    """A line and its interval band. They break where nothing was measured; few points get dots."""
    outline = "".join(
        f"M{_fill('%d %d ', low)}{_fill('%d %d ', high[::-1])}Z"
        for low, high in _stretches(curve.steps, x, y, curve.low, curve.high)
    )
    lines = [points for (points,) in _stretches(curve.steps, x, y, curve.mean)]
    line = "".join(f"M{_fill('%d %d ', points)}" for points in lines)
    dots = "".join(
        _fill("M%d %dh0", points) for points in lines if len(points) == 1 or len(curve.steps) <= 30
    )
    return Plot(
        x,
        y,
        line=f'<path class="line" d="{line}"/><path class="dots" d="{dots}"/>',
        # A nested viewport cuts the band at the axis.
        band=f'<svg width="{_SIDE}" height="{_SIDE}"><path class="band" d="{outline}"/></svg>',
    )


def chart(
    drawn: Plot,
    label: str,
    *,
    rules: Iterable[Rule] = (),
    shade_from: float | None = None,
    band: bool = True,
    x_ticks: bool = True,
    y_ticks: bool = True,
) -> Markup:
    """Frame a plot. `label` is read out in place of the picture."""
    x, y = drawn.x, drawn.y
    parts = [f'<svg class="chart" role="img" aria-label="{escape(label)}">']
    if shade_from is not None:
        left = x.place(shade_from)
        parts.append(f'<rect class="shade" x="{left:.2%}" width="{1 - left:.2%}" height="100%"/>')
    for value, text in y.ticks if y_ticks else ():
        at = f"{1 - y.place(value):.1%}"
        parts.append(f'<line class="grid" x2="100%" y1="{at}" y2="{at}"/>')
        parts.append(f'<text class="y" x="-8" y="{at}" dy="4">{escape(text)}</text>')
    for value, text in x.ticks if x_ticks else ():
        parts.append(f'<text class="x" x="{x.place(value):.1%}" y="100%" dy="19">{escape(text)}</text>')
    parts.append(f'<svg class="plot" viewBox="0 0 {_SIDE} {_SIDE}" preserveAspectRatio="none">')
    parts.append(f"{drawn.band if band else ''}{drawn.line}</svg>")
    for rule in rules:
        at = f"{x.place(rule.step):.2%}"
        parts.append(f'<line class="rule {escape(rule.kind)}" x1="{at}" x2="{at}" y2="100%"/>')
    return Markup("".join(parts) + "</svg>")
