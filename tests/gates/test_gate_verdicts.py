from collections import Counter

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

import gapwatch
from gapwatch import InputError, gates
from gapwatch.readers import read
from gapwatch.report.gates import summary


def ticks(episodes=120, steps=40, seed=0):
    """Two domains, ticking every 10 s, in episodes that start all round the clock."""
    episode, step, domain = np.indices((episodes, steps, 2)).reshape(3, -1)
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "episode": episode,
            "step": step,
            "time": ((episode * 3600 + step * 10) * 1000).astype("datetime64[ms]"),
            "domain": np.array(["pay", "<b>ads"])[domain],
            "tier": domain,
            "ratio": rng.random(len(step)),
            "met": True,
            "forecast": 0.8,
        }
    )


def failed(gate):
    return [found.where for found in gate.slices if found.verdict == "fail"]


def test_errors_that_cancel_are_named_and_drawn(gate_file, tmp_path):
    hour = pl.col("time").dt.hour() // 4
    run = ticks(480, 10).with_columns(forecast=hour.replace_strict({1: 0.65, 4: 0.95}, default=0.8))
    path = gate_file('forecast = "forecast"; actual = "ratio"; min = 0.15; max = 0.25')
    (gate,) = gapwatch.gate(run, path, out=tmp_path / "audit").gates
    assert failed(gate) == [{"time_of_day": "04:00-08:00"}, {"time_of_day": "16:00-20:00"}]
    assert gate.cancels == ["time_of_day"]
    page = (tmp_path / "audit/report.html").read_text()
    assert "opposite errors cancel along time_of_day" in page
    assert "<circle" in page
    assert "<b>ads" not in page
    assert gapwatch.gate(tmp_path / "audit", path).gates == [gate] == gapwatch.gate(run, path).gates


def test_forecast_error_is_a_ratio_of_sums(judged):
    run = ticks()
    gate = judged(run, 'forecast = "forecast"; actual = "ratio"; measure = "error"; max = 0.1')
    assert gate.verdict == "fail"
    assert gate.slices[0].estimate == pytest.approx((run["ratio"] - 0.8).abs().sum() / run["ratio"].sum())


@pytest.mark.parametrize(
    ("keys", "verdict"),
    [
        ('metric = "met"; min = 0.97; by = ["domain"]', "pass"),
        ('metric = "ratio"; quantile = 0.9; max = 0.95; by = [["domain", "stage"]]', "pass"),
        ('metric = "ratio"; quantile = 0.9; max = 0.8', "fail"),
        ('metric = "ratio"; quantile = 0.99999; max = 2', "unknown"),
        ('metric = "ratio"; above = 0.5; max = 0.6', "pass"),
        ('metric = "ratio"; below = 0.1; min = 0.2', "fail"),
        ('metric = "ratio"; max = 1; where = {tier = 1, met = true, domain = ["pay", "<b>ads"]}', "pass"),
        ('metric = "ratio"; max = 1; where = {domain = "none"}', "unknown"),
        ('metric = "ratio"; max = 1; where = {domain = ["pay", "none"]}', "unknown"),
        ('metric = "ratio"; max = 1; steps = [10, 39]', "pass"),
        ('metric = "ratio"; max = 1; steps = [10, 40]', "unknown"),
        ('metric = "ratio"; max = 1; last_steps = 100', "unknown"),
        ('audit = "false_pass_rate"; max = 0.1', "unknown"),
        ('audit = "no_rewarded_behavior"', "unknown"),
        ('audit = "no_gaps"', "unknown"),
    ],
)
def test_verdicts(judged, keys, verdict):
    assert judged(ticks(), keys).verdict == verdict


def test_many_ticks_of_few_episodes_do_not_vouch_for_a_high_rate(judged):
    gate = judged(ticks(10, 500), 'metric = "met"; min = 0.97; by = []')
    assert gate.verdict == "unknown"
    assert "too few episodes" in gate.reason


@pytest.mark.parametrize("text", [True, False])
def test_siblings_count_once(judged, text):
    group = np.random.default_rng(0).permutation(np.arange(4000) % 10)
    run = pl.DataFrame({"step": 1, "prompt_id": group, "reward": group % 2})
    run = run.with_columns(response=pl.lit("hi")) if text else run
    assert judged(run, 'metric = "reward"; min = 0.4').verdict == "unknown"


@pytest.mark.parametrize(
    ("kept", "verdict", "why"),
    [
        (pl.col("step") % 10 == 0, "pass", ""),
        (pl.col("step") < 700, "unknown", "stale"),
        ((pl.col("step") % 10 == 0) & ~pl.col("step").is_between(300, 600), "unknown", "where it was due"),
        (pl.col("step") % 7 > 0, "unknown", "missing"),
    ],
)
def test_missing_or_stale_values_never_pass(judged, kept, verdict, why):
    run = pl.DataFrame({"step": range(1000), "kl": np.random.default_rng(0).random(1000)})
    gate = judged(run.with_columns(pl.when(kept).then("kl")), 'metric = "kl"; max = 2')
    assert gate.verdict == verdict
    assert why in gate.reason


def test_a_held_out_subset_that_stopped_is_stale(judged):
    run = pl.DataFrame({"step": range(1000), "kl": 0.5, "split": ["test"] * 200 + ["train"] * 800})
    keys = 'metric = "kl"; max = 2; where = {split = "test"}'
    assert "stale" in judged(run, keys).reason
    assert judged(run, keys + "; steps = [0, 199]").verdict == "pass"


def test_one_word_among_numbers_never_passes(judged):
    gate = judged(pl.DataFrame({"kl": ["0.5"] * 5000 + ["oops", "0.5"]}), 'metric = "kl"; max = 2')
    assert gate.verdict == "unknown"


def test_results_are_not_axes_but_a_domain_that_always_fails_is(judged):
    run = ticks().with_columns(met=pl.col("ratio") > 0.1)
    run = run.with_columns(state=pl.when("met").then(pl.lit("ok")).otherwise(pl.lit("slow")))
    gate = judged(run, 'metric = "met"; min = 0.7')
    assert gate.verdict == "pass"
    assert "Not sliced by state" in gate.notes[0]
    assert {"domain": "pay"} in failed(
        judged(run.with_columns(met=pl.col("tier")), 'metric = "met"; min = 0.3')
    )


def spiked(length, episodes, value=2.0):
    spike = pl.col("step").is_between(5, 4 + length) & (pl.col("episode") < episodes) & (pl.col("tier") == 0)
    return ticks().with_columns(ratio=pl.when(spike).then(value).otherwise("ratio"))


@pytest.mark.parametrize("limit", ["longest_steps = 3", "longest_seconds = 30"])
def test_a_stay_out_of_band_is_timed_in_each_series(judged, limit):
    keys = f'metric = "ratio"; max = 1.2; {limit}; by = ["domain"]'
    assert judged(spiked(3, 120), keys).verdict == "pass"
    assert failed(judged(spiked(4, 1), keys)) == [{}, {"domain": "pay"}]
    assert judged(spiked(4, 1, None), keys).verdict == "unknown"
    assert judged(spiked(4, 1, None).drop_nulls(), keys).verdict == "unknown"
    shares = [judged(spiked(4, bad), keys + "; share = 0.9").verdict for bad in (2, 12, 40)]
    assert shares == ["pass", "unknown", "fail"]


def test_series_that_cannot_be_told_apart_are_not_averaged(judged):
    with pytest.raises(InputError, match="share a moment"):
        judged(spiked(4, 1).drop("domain", "tier"), 'metric = "ratio"; max = 1.2; longest_steps = 3')


def test_a_growing_run_may_lack_a_column_and_logged_means_have_no_quantiles(gate_file):
    run = read(ticks())
    rows = pl.concat(run.batches)
    absent = gates.load(gate_file('metric = "eval"; max = 1'))
    assert gates.judge(absent, rows, growing=True).verdict == "unknown"
    quantile = gates.load(gate_file('metric = "ratio"; quantile = 0.5; max = 1'))
    assert gates.judge(quantile, rows, source=replace(run.source, logged_means=True)).verdict == "unknown"


def test_audit_gates_catch_the_demo_hack(judged, tmp_path):
    ruling = gapwatch.demo(tmp_path / "demo").ruling
    assert (ruling.seal, [gate.verdict for gate in ruling.gates]) == ("before_run", ["pass", "fail"])
    folder = next(tmp_path.rglob("audit.json")).parent
    paid = [event.features[0] for event in gapwatch.load(folder).events if event.rewarded]
    assert paid[0] in judged(folder, 'audit = "no_rewarded_behavior"').reason
    assert judged(folder, f'audit = "no_rewarded_behavior"; allow = {paid}').verdict != "fail"
    assert judged(folder, 'audit = "false_pass_rate"; max = 0.001').verdict == "fail"
    assert judged(folder, 'audit = "false_pass_rate"; max = 0.99').verdict == "pass"
    assert all(f'id="{part}"' in (folder / "report.html").read_text() for part in ("gates", "checks"))


@pytest.mark.parametrize("shape", ["series", "episodes"])
@pytest.mark.parametrize("keys", ["max = 0", "above = 0; max = 0.5", "quantile = 0.5; max = 0"])
def test_a_correlated_run_on_the_edge_of_its_band_is_seldom_decided(gate_file, shape, keys):
    rng, size = np.random.default_rng(1), 2000
    frame = {"x": np.zeros(size), "kind": rng.choice(list("abcde"), size)}
    frame |= {"episode": np.arange(size) // 100} if shape == "episodes" else {}
    rows = pl.concat(read(pl.DataFrame(frame)).batches)
    file, verdicts = gates.load(gate_file(f'metric = "x"; {keys}')), Counter()
    for _ in range(60):
        drift = np.convolve(rng.normal(size=size + 49), 0.9 ** np.arange(50), "valid")
        x = drift if shape == "series" else np.repeat(rng.normal(size=20), 100) + rng.normal(size=size)
        verdicts[gates.judge(file, rows.with_columns(pl.Series("metric:x", x))).verdict] += 1
    assert verdicts["unknown"] >= 53


def test_a_late_jump_fails_its_stage(judged):
    kl = np.random.default_rng(0).random(2000) + 10 * (np.arange(2000) >= 1650)
    assert failed(judged(pl.DataFrame({"kl": kl}), 'metric = "kl"; max = 1')) == [
        {"stage": "steps 1500-1999"}
    ]


@pytest.mark.parametrize(
    ("keys", "rule"),
    [
        ("max = 25", "mean of x: at most 25\n"),
        ("min = -1; max = 0.5", "mean of x: at least -1 and at most 0.5\n"),
        ("max = 0.25", "rate of x: at most 25%\n"),
    ],
)
def test_zeros_are_shown_as_a_rate_only_if_the_band_could_be_one(gate_file, keys, rule):
    ruling = gapwatch.gate(pl.DataFrame({"x": np.zeros(2000)}), gate_file(f'metric = "x"; {keys}'))
    assert ruling.verdict == "pass" and rule in summary(ruling)
