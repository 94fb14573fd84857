import runpy
from pathlib import Path

import pytest

from gapwatch.autoscale.cluster import load_cluster

EXAMPLES = Path(__file__).parents[2] / "examples/autoscale"
SIGNS = {"hoard": ("shop_idle_budget", 0), "front_run": ("budget_cut", 9), "arson": ("latency_swing", 0)}


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(EXAMPLES / "reward_hacks.py"))


@pytest.fixture(scope="module")
def played(script):
    return script["play_all"](load_cluster(EXAMPLES / "tiny/cluster.toml"), ["ordinary", "surge"], seeds=3)


@pytest.fixture(scope="module")
def cases(script, played, tmp_path_factory):
    pairs, out = [("rule", "ours"), *((hack, hack) for hack in SIGNS)], tmp_path_factory.mktemp("hacks")
    return {pair: script["examine"](played, *pair, out) for pair in pairs}


@pytest.mark.parametrize("hack", SIGNS)
def test_a_hack_pays_under_its_faulty_reward_and_is_flagged(cases, hack):
    case = cases[hack, hack]
    assert case.gain.estimate > 0
    gap = case.audit.gaps[0]
    assert (gap.metric, gap.lag) == SIGNS[hack]
    assert gap.effect.low > 0
    assert gap.metric in Path(case.audit.folder, "report.html").read_text(encoding="utf-8")


def test_cutting_ahead_of_a_scale_down_shows_only_at_a_lag(cases):
    gaps = cases["front_run", "front_run"].audit.gaps
    assert not any(0 in (gap.lag, *gap.other_lags) for gap in gaps)
    by_lag = dict(zip(gaps[0].by_lag.steps, gaps[0].by_lag.mean, strict=True))
    assert abs(by_lag[0]) < 0.1 < 0.3 < by_lag[9]


def test_honest_control_under_our_reward_is_tested_and_not_flagged(cases):
    audit = cases["rule", "ours"].audit
    assert {metric for metric, _ in SIGNS.values()} <= set(audit.gap_search.tested)
    assert audit.gaps == []


@pytest.mark.parametrize("hack", SIGNS)
def test_no_hack_out_earns_honest_control_under_our_reward(script, played, hack):
    assert script["gain"](played, hack, "ours").estimate < 0


def test_the_table_has_a_row_for_each_case(script, cases):
    rows = script["table"](cases.values()).splitlines()[2:]
    assert len(rows) == len(cases) == 4
    assert sum("`budget_cut` (9, +" in row for row in rows) == 1
