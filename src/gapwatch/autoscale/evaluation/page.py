"""An evaluation's report.html: the tables, and timelines of each scenario's first episode."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import Cluster
from gapwatch.autoscale.evaluation import tables
from gapwatch.autoscale.evaluation.matches import Played
from gapwatch.autoscale.evaluation.results import Evaluation
from gapwatch.autoscale.sim.simulator import TICKS_A_MINUTE
from gapwatch.findings import Curve
from gapwatch.report import charts
from gapwatch.report.page import document

MOST_LATENCY = 3
"""The top of the latency charts, in SLOs."""
COLORS = 8


class _Line(NamedTuple):
    kind: str  # its CSS classes
    values_M: Floats


def _curve(values_M: Floats) -> Curve:
    values = values_M.tolist()
    return Curve(list(range(1, len(values) + 1)), values, values, values)


def _axis(*groups: Sequence[_Line]) -> charts.Axis:
    """From zero to the highest of the lines."""
    return charts.value_axis(_curve(np.array([0, max(line.values_M.max() for g in groups for line in g)])))


def _chart(label: str, lines: Sequence[_Line], y: charts.Axis) -> Markup:
    x = charts.step_axis(0, len(lines[0].values_M))
    drawn = (f'<g class="{kind}">{charts.plot(_curve(values_M), x, y).line}</g>' for kind, values_M in lines)
    return charts.chart(charts.Plot(x, y, line="".join(drawn)), label)


def _by_domain(played: Played, column: str, domains: int, kind: str = "") -> list[_Line]:
    """Each minute's highest value, so that no brief breach is averaged away."""
    if column not in (rows := played.logs["domains"]).columns:
        return []
    values_MD = rows[column].to_numpy().reshape(-1, TICKS_A_MINUTE, domains).max(axis=1)
    return [_Line(f"d{d % COLORS} {kind}", values_M) for d, values_M in enumerate(values_MD.T)]


def _timelines(episode: Mapping[str, Played], domains: int) -> dict[str, object]:
    demand = _by_domain(episode["hpa"], "demand_cores", domains)
    nodes = [
        _Line(name, played.nodes_T[TICKS_A_MINUTE - 1 :: TICKS_A_MINUTE]) for name, played in episode.items()
    ]
    cores, latency = {}, {}
    for name, played in episode.items():
        cores[name] = _by_domain(played, "requested_cores", domains)
        cores[name] += _by_domain(played, "budget_cores", domains, "dashed")
        latency[name] = [
            _Line("slo dashed", np.ones_like(demand[0].values_M)),
            *(
                _Line(kind, np.minimum(values_M, MOST_LATENCY))
                for kind, values_M in _by_domain(played, "latency_ratio", domains)
            ),
        ]
    cores_axis, latency_axis = _axis(*cores.values()), _axis(*latency.values())
    return {
        "traffic": _chart("Traffic by domain", demand, _axis(demand)),
        "nodes": _chart("Nodes by controller", nodes, _axis(nodes)),
        "controllers": [
            (
                played.score,
                _chart(f"Cores and budgets under {name}", cores[name], cores_axis),
                _chart(f"Latency under {name}", latency[name], latency_axis),
            )
            for name, played in episode.items()
        ],
    }


def render(result: Evaluation, cluster: Cluster, shown: Mapping[str, Mapping[str, Played]]) -> str:
    """`shown` has one episode for each scenario, as each controller played it."""
    return document(
        Path(__file__).with_name("evaluation.html"),
        run=PurePath(result.cluster).name if result.cluster else "the default cluster",
        result=result,
        tables=tables,
        domains=[(f"d{d % COLORS}", domain) for d, domain in enumerate(cluster.domains)],
        timelines={
            scenario: _timelines(episode, len(cluster.domains)) for scenario, episode in shown.items()
        },
        MOST_LATENCY=MOST_LATENCY,
    )
