import json

import msgspec
import numpy as np
import polars as pl
import pytest
from autoscale.small import CLUSTER, TOML

import gapwatch
from gapwatch import autoscale
from gapwatch.autoscale.cluster import load_cluster
from gapwatch.autoscale.evaluation.results import change
from gapwatch.autoscale.forecasting import fit
from gapwatch.autoscale.learning.checkpoint import About, Checkpoint, load
from gapwatch.autoscale.learning.workshop import STAGES
from gapwatch.autoscale.series import DAY
from gapwatch.autoscale.sim.scenarios import history
from gapwatch.cli.main import main

MARKUP = "</style></svg><img src=x.png><script>window.ran=1</script>{{7*7}}"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A cluster file, and a checkpoint for it with untrained networks."""
    home = tmp_path_factory.mktemp("evaluate")
    (home / "cluster.toml").write_text(TOML.replace("jobs", MARKUP))
    past = dict(zip(("shop", MARKUP), history(CLUSTER, 2).values(), strict=True))
    about = About(tiers=["P0", "P2"], top=5, rule=CLUSTER.rule, seed=0, command="")
    blank = Checkpoint(about, fit(past, "smoothing"))
    weights = {
        "commander": {name: one.numpy() for name, one in blank.network("commander").state_dict().items()}
    }
    Checkpoint(about, blank.forecaster, weights).save(home / "new.safetensors")
    return home


@pytest.fixture(scope="module")
def result(home):
    return autoscale.evaluate(
        home / "out",
        cluster=home / "cluster.toml",
        checkpoint=home / "new.safetensors",
        scenarios=["flash", "shock"],
        seeds=2,
        workers=1,
    )


@pytest.fixture
def run(home, tmp_path, capsys):
    def run(*args):
        options = ["--cluster", home / "cluster.toml", "--out", tmp_path / "out", "--seeds", 1, *args]
        return main(["autoscale", "evaluate", *map(str, options)]), *capsys.readouterr()

    return run


def traffic(path, days):
    minute = np.arange(int(days * DAY))
    requests = 1000 + 300 * np.sin(minute * 2 * np.pi / DAY)
    pl.DataFrame({"timestamp": 1_000_000_020 + 60 * minute, "requests": requests}).write_csv(path)
    return path


def test_the_figures_are_those_of_the_logs(home, result):
    assert list(result.controllers) == ["hpa", "hpa_tuned", "rule", "learned"]
    assert (result.forecaster, result.simulated) == ("smoothing", True)
    demands = []
    for name, standing in result.controllers.items():
        rows = pl.read_parquet(home / f"out/{name}-domains.parquet")
        assert standing.breach_ticks == (~rows["met_slo"]).sum() / 4 > 0
        assert standing.breach_ticks == np.mean([one[name].breach_ticks for one in result.scenarios.values()])
        demands.append(rows["demand_cores"])
    assert all(one.equals(demands[0]) for one in demands)
    rule, hpa = result.controllers["rule"], result.controllers["hpa"]
    nodes = pl.read_parquet(home / "out/rule-cluster.parquet").group_by("episode").agg("nodes")["nodes"]
    assert rule.node_hours == pytest.approx(nodes.list.sum().mean() / 360)
    assert rule.final_nodes == nodes.list.last().mean()
    churn = rule.changes["node_churn"]
    assert churn.low < churn.estimate == pytest.approx(rule.node_churn / hpa.node_churn - 1)
    assert rule.guardrail_interventions > 0
    assert hpa.guardrail_interventions is None
    assert hpa.node_hours != result.controllers["hpa_tuned"].node_hours


def test_scan_and_gate_read_the_logs(home, result, tmp_path):
    audit = gapwatch.scan(home / "out/rule-cluster.parquet")
    assert (audit.rows, audit.steps) == (4 * 900, 900)
    assert {"reward", "outcome", "episode"} <= set(audit.source.columns)
    assert "thrash_term" in audit.source.metrics
    gates = tmp_path / "gates.toml"
    for limit, verdict in ((1.2, "fail"), (11, "pass")):
        gates.write_text(
            f'[[gate]]\nname="a"\nmetric="latency_ratio"\nmax={limit}\nlongest_seconds=30\nby=["tier"]'
        )
        assert gapwatch.gate(home / "out/hpa-domains.parquet", gates).verdict == verdict


def test_the_report_draws_every_timeline_and_keeps_names_as_text(home, result, browser):
    context, events = browser.new_context(offline=True, viewport={"width": 390, "height": 800}), []
    context.on("request", lambda request: events.append(request.url))
    context.on("console", lambda message: events.append(message.text))
    page = context.new_page()
    page.goto(url := (home / "out/report.html").as_uri())
    assert "Simulation" in page.inner_text(".masthead")
    assert f"{result.controllers['rule'].overprovisioning['P2']:.1%}" in page.inner_text("#results")
    assert MARKUP in page.inner_text("#timelines")
    assert page.locator("#timelines svg.chart").count() == 2 * (2 + 2 * 4)
    budgets = page.get_by_label("Cores and budgets under rule").first.locator(".dashed .line")
    assert [line.bounding_box()["width"] > 200 for line in budgets.all()] == [True, True]
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 390]
    context.close()
    assert events == [url]


def test_json_keeps_its_contract_on_recorded_traffic(run, tmp_path):
    code, out, _ = run("--traffic", traffic(tmp_path / "t.csv", 2), "--scenarios", "sale", "--json")
    found = json.loads(out)
    assert (code, list(found["controllers"])) == (0, ["hpa", "hpa_tuned", "rule"])
    for standing in found["controllers"].values():
        assert {"breach_ticks", "node_churn", "cascades", "node_hours"} <= set(standing)
        assert list(standing["overprovisioning"]) == ["P0", "P2"]
        assert standing["times_real_time"] > 1
    assert "`learned` was left out" in found["notes"][0]
    assert "smoothing" in found["notes"][-1]
    times = pl.read_parquet(tmp_path / "out/rule-domains.parquet")["time"].dt.epoch("s")
    assert 1.5 * DAY <= (times.min() - 1_000_000_020) / 60 < (times.max() - 1_000_000_020) / 60 < 2 * DAY


def test_a_second_run_replaces_its_own_files_alone_and_prints_markdown(run, tmp_path):
    run("--controllers", "hpa_tuned", "--scenarios", "surge")
    (tmp_path / "out/notes.txt").write_text("mine")
    code, out, _ = run("--controllers", "hpa", "--scenarios", "surge,sale")
    left = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert (code, left) == (0, ["evaluation.json", "hpa-domains.parquet", "notes.txt", "report.html"])
    assert out.startswith("Simulation")
    assert "\n| Over-provisioning P2 (limit 25%) |" in out


def test_a_folder_of_something_else_is_left_alone(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.html").write_text("mine")
    code, _, err = run("--controllers", "hpa")
    assert (code, (tmp_path / "out/report.html").read_text()) == (2, "mine")
    assert "not an evaluation" in err


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--controllers", "best"], "no controller 'best'"),
        (["--scenarios", "flood"], "no scenario 'flood'"),
        (["--seed", -1], "seed is -1"),
        (["--seeds", 0], "1 to 1,000"),
        (["--workers", 0], "workers"),
        (["--checkpoint", "absent.safetensors"], "not a checkpoint"),
        (["--checkpoint", "a.safetensors", "--controllers", "rule"], "Only `learned`"),
    ],
)
def test_bad_options_are_refused(run, tmp_path, args, cause):
    code, out, err = run(*args)
    assert (code, out, list(tmp_path.iterdir())) == (2, "", [])
    assert cause in err


def test_too_little_traffic_is_refused(run, tmp_path):
    code, _, err = run("--traffic", traffic(tmp_path / "short.csv", 0.5))
    assert code == 2
    assert "short.csv" in err
    assert "longer" in err


def test_results_do_not_depend_on_the_workers(home):
    found = []
    for workers in (1, 2):
        result = autoscale.evaluate(cluster=home / "cluster.toml", controllers=[], seeds=4, workers=workers)
        found.append(msgspec.structs.replace(result.controllers["hpa"], times_real_time=0))
    assert found[0] == found[1]


@pytest.mark.parametrize(("mean", "ratio"), [(1000, 0.25), (4, 0.1), (4, 1)])
def test_intervals_cover_the_true_change(mean, ratio):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        difficulty_S = mean * rng.gamma(4, 1 / 4, 10)
        found = change(rng.poisson(difficulty_S * ratio * rng.gamma(2, 1 / 2, 10)), rng.poisson(difficulty_S))
        if found.low is not None:
            covered.append(found.low <= ratio - 1 <= found.high)
    assert 0.92 < np.mean(covered) < 0.995


def test_no_change_is_claimed_from_nothing():
    assert change(np.ones(3), np.zeros(3)) is None
    assert change(np.ones(1), np.full(1, 2)).low is None


def test_the_shipped_checkpoint_passed_every_gate_and_beats_hpa_at_full_size():
    assert load(None, load_cluster()).about.passed == list(STAGES)
    found = autoscale.evaluate(controllers=["learned"], scenarios=["double_spike"], seeds=2, workers=1)
    hpa, learned = found.controllers["hpa"], found.controllers["learned"]
    assert learned.breach_ticks < 0.5 * hpa.breach_ticks and learned.node_churn < 0.5 * hpa.node_churn
