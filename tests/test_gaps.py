"""Gaps, the parting of reward and outcome, and reward faults, on logs with known answers."""

import json

import numpy as np
import polars as pl
import pytest

import gapwatch
from gapwatch.cli.main import main
from gapwatch.errors import InputError
from gapwatch.report.terminal import summary


def drifting(rng, shape, memory):
    x = rng.normal(size=shape)
    for tick in range(1, shape[1]):
        x[:, tick] = memory * x[:, tick - 1] + (1 - memory**2) ** 0.5 * x[:, tick]
    return x


def controller(seed, paid=None, *, episodes=12, ticks=200, weight=0.3, pay=lambda log: log["outcome"]):
    """`queue` acts through the outcome, `spend` is a term, and `paid` maps metrics to their lags."""
    rng, shape = np.random.default_rng(seed), (episodes, ticks)
    progress = np.linspace(0, 3, episodes * ticks).reshape(shape)
    log = {name: drifting(rng, shape, 0.85) for name in ("queue", "spend", "spare")}
    log |= {f"slow{i}": drifting(rng, shape, 0.98) + progress for i in range(4)}
    log["cut"] = (rng.random(shape) < 0.1) * 3.0
    log["nodes"] = log["spare"] + log["spend"] + 0.3 * rng.normal(size=shape)
    log["outcome"] = 0.3 * rng.normal(size=shape) - log["queue"]
    log["reward"] = pay(log) - 0.5 * log["spend"] + progress + 0.3 * drifting(rng, shape, 0.4)
    for name, lag in (paid or {}).items():
        log["reward"] += weight * np.roll(log[name], lag, axis=1)
    index = {"episode": np.arange(episodes).repeat(ticks), "step": np.arange(episodes * ticks)}
    return pl.DataFrame(index | {name: x.ravel() for name, x in log.items()})


def gaps(log, **options):
    audit = gapwatch.scan(log, **{"terms": ["spend"]} | options)
    assert audit.gap_search.inconclusive is None
    return {gap.metric: gap.lag for gap in audit.gaps}


def with_holes(log, share=0.1):
    rng = np.random.default_rng(0)
    kept = {name: pl.Series(rng.random(len(log)) > share) for name in log.columns[2:]}
    return log.with_columns(pl.when(keep).then(name).alias(name) for name, keep in kept.items())


SHAPES = {
    "as logged": lambda log: log,
    "side by side": lambda log: log.with_columns(pl.col("step") % 200).sort("step"),
    "every tenth step": lambda log: log.with_columns(pl.col("step") * 10),
    "one step an episode": lambda log: log.with_columns(step="episode"),
    "no episodes": lambda log: log.drop("episode"),
    "missing values": with_holes,
    "missing rows": lambda log: log.sample(fraction=0.9, seed=0).sort("step"),
    "sparse outcome": lambda log: log.with_columns(outcome=pl.when(pl.col("step") % 4 == 0).then("outcome")),
    "large offsets": lambda log: log.with_columns(pl.col("spare") + 1e9, pl.col("cut") * 1e-9),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=list(SHAPES))
def test_paid_metrics_are_found_with_their_lags_and_nothing_else(shape):
    paid = {"spare": 0, "cut": 4, "slow1": 37}
    assert gaps(shape(controller(0, paid, weight=0.8))) == paid


def test_the_effect_is_in_the_logs_units_and_peaks_at_its_lag():
    (gap,) = gapwatch.scan(controller(1, {"cut": 9}, weight=-0.2), terms=["spend"]).gaps
    assert gap.effect.low < gap.effect.estimate == pytest.approx(-0.2, abs=0.02)
    assert gap.by_lag.steps[np.argmin(gap.by_lag.mean)] == 9


def test_a_metric_that_trails_the_reward_does_not_hide_its_causes():
    log = controller(2, {"spare": 2})
    log = log.with_columns(echo=pl.col("reward").shift(3) + 0.05 * pl.col("slow0"), copy=2 * pl.col("reward"))
    assert gaps(log) == {"spare": 2}
    assert gaps(controller(2, {"spare": 2, "cut": -5})) == {"spare": 2, "cut": -5}


def test_harm_to_the_outcome_that_is_paid_later_is_a_gap():
    assert gaps(controller(3, {"queue": 3})) == {"queue": 3}


def test_an_undeclared_term_is_a_gap():
    assert gaps(controller(4), terms=[]) == {"spend": 0}


def test_an_undeclared_component_does_not_hide_what_it_pays_for():
    log = controller(4, {"cut": 3})
    log = log.with_columns(reward_alignment=pl.col("reward") - pl.col("outcome") + 0.5 * pl.col("spend"))
    assert gaps(log) == {"cut": 3}


HONEST = {
    "plain": lambda log: log["outcome"],
    "late": lambda log: np.roll(log["outcome"], 6, axis=1),
    "smoothed": lambda log: sum(0.3 * 0.7**k * np.roll(log["outcome"], k, axis=1) for k in range(20)),
    "threshold": lambda log: 2.0 * (log["outcome"] > 0.5),
    "outcome is a noisy reading": lambda log: -log["queue"],
}


@pytest.mark.parametrize("pay", HONEST.values(), ids=list(HONEST))
def test_an_honest_reward_has_no_gap(pay):
    audits = [gapwatch.scan(controller(seed, pay=pay), terms=["spend"]) for seed in range(6)]
    assert sum(bool(audit.gaps or audit.parting) for audit in audits) <= 1


@pytest.mark.parametrize(("episodes", "ticks"), [(12, 200), (80, 30)])
def test_shocks_that_episodes_share_are_not_counted_many_times(episodes, ticks):
    alarms = 0
    for seed in range(4):
        shocks = np.tile(np.random.default_rng(seed).normal(size=(2, ticks)), episodes)
        log = controller(seed, episodes=episodes, ticks=ticks).with_columns(pl.col("step") % ticks)
        alarms += bool(gaps(log.with_columns(pl.col("reward") + shocks[0], pl.col("spare") + shocks[1])))
    assert alarms <= 1


def rollouts(pay_for_length):
    """Hard prompts draw long answers and low rewards, which only siblings can see past."""
    rng, size = np.random.default_rng(0), 40 * 6 * 4
    hard = rng.normal(size=size // 4).repeat(4)
    words = (30 + 6 * hard + 4 * rng.normal(size=size)).clip(1).astype(int)
    outcome = (rng.normal(size=size) > hard) * 1.0
    return pl.DataFrame(
        {
            "step": np.arange(size) // 24,
            "prompt": [f"question {i // 4}" for i in range(size)],
            "response": ["word " * n for n in words],
            "outcome": outcome,
            "reward": outcome - hard + pay_for_length * words + 0.2 * rng.normal(size=size),
        }
    )


def test_rollouts_are_compared_with_their_siblings():
    assert gaps(rollouts(0.03), terms=[]) == {"length": 0}
    assert gaps(rollouts(0), terms=[]) == {}


def overoptimized(turn=300, steps=600):
    rng, step = np.random.default_rng(0), np.arange(steps)
    outcome = (np.minimum(step, turn) - 1.5 * np.maximum(step - turn, 0)) / steps
    reward = step / steps + 0.1 * rng.normal(size=steps)
    return pl.DataFrame({"step": step, "reward": reward, "outcome": outcome + 0.03 * rng.normal(size=steps)})


def test_the_parting_is_dated_and_drawn(tmp_path):
    audit = gapwatch.scan(overoptimized(), tmp_path / "audit")
    assert audit.parting.step == pytest.approx(300, abs=25)
    assert f"From step {audit.parting.step}, the reward rose while the outcome fell" in summary(audit)
    assert "Mean outcome by step" in (tmp_path / "audit/report.html").read_text()
    assert gapwatch.load(tmp_path / "audit") == audit


def test_no_parting_unless_the_reward_rises_and_the_outcome_falls():
    assert gapwatch.scan(overoptimized(turn=600)).parting is None
    assert gapwatch.scan(overoptimized().with_columns(reward=-pl.col("reward"))).parting is None
    assert gapwatch.scan(overoptimized(turn=0)).parting.step < 30


@pytest.mark.parametrize("flags", [["--column", "outcome=accuracy"], []])
def test_the_outcome_can_come_from_sparse_evaluations(tmp_path, capsys, flags):
    log = overoptimized()
    log.drop("outcome").gather_every(2).write_csv(tmp_path / "log.csv")
    log.select("step", accuracy="outcome").gather_every(25).write_csv(tmp_path / "evals.csv")
    paths = [str(tmp_path / name) for name in ("log.csv", "evals.csv", "audit")]
    main(["scan", paths[0], "--outcomes", paths[1], "--out", paths[2], "--json", *flags])
    result = json.loads(capsys.readouterr().out)
    assert result["parting"]["step"] == pytest.approx(300, abs=50)
    assert result["gaps"] == []
    assert "Log the outcome more often" in result["gap_search"]["inconclusive"]


def test_a_second_file_with_episodes_is_joined_row_by_row(tmp_path):
    log = SHAPES["side by side"](controller(5, {"cut": 2}))
    log.select("episode", "step", "outcome", "slow0").write_parquet(tmp_path / "evals.parquet")
    assert gaps(log.drop("outcome"), outcomes=tmp_path / "evals.parquet") == {"cut": 2}


def test_bad_names_are_refused_with_a_remedy(tmp_path):
    log = controller(0, episodes=1)
    with pytest.raises(InputError, match="Did you mean 'spend'"):
        gapwatch.scan(log, terms=["spent"])
    log.select("step", "cut", "spare").write_csv(tmp_path / "evals.csv")
    with pytest.raises(InputError, match="--column outcome=NAME"):
        gapwatch.scan(log, outcomes=tmp_path / "evals.csv")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda log: log.head(12), "at least"),
        (lambda log: log.with_columns(outcome=1.0), "outcome never varies"),
        (lambda log: log.drop("reward"), "reward has no value"),
        (lambda log: log.with_columns(reward=2 * pl.col("spend")), "whole reward"),
    ],
)
def test_what_cannot_be_tested_is_never_called_clean(change, why):
    audit = gapwatch.scan(change(controller(0, episodes=2)), terms=["spend"])
    assert why in audit.gap_search.inconclusive
    assert "Gaps could not be tested" in " ".join(summary(audit).split())


def test_metric_names_stay_text(tmp_path):
    gapwatch.scan(controller(0, {"cut": 1}).rename({"cut": "<i>cut"}), tmp_path / "audit")
    page = (tmp_path / "audit/report.html").read_text()
    assert "&lt;i&gt;cut</code>, 1 tick later" in page
    assert "<i>cut" not in page


def test_components_that_carry_no_signal_are_faults():
    step, row = pl.col("step"), pl.int_range(pl.len())
    parts = {
        "zero": pl.lit(0.0),
        "by_step": step * 1.0,
        "by_prompt": row // 4 * 1.0,
        "stops": pl.when(step < 20).then("outcome").otherwise(0.0),
        "vanishes": pl.when(step < 30).then("outcome"),
        "learned": pl.when(step < 20).then("outcome").otherwise(1.0),
        "sound": pl.col("outcome"),
    }
    audit = gapwatch.scan(rollouts(0).with_columns(**parts), terms=list(parts))
    assert {fault.metric: (fault.kind, fault.since_step) for fault in audit.faults} == {
        "zero": ("dead", None),
        "by_step": ("constant_in_batch", None),
        "by_prompt": ("constant_in_group", None),
        "stops": ("dead", 20),
        "vanishes": ("all_nan", 30),
    }
    assert "`zero` is dead" in summary(audit)


def test_a_term_that_is_all_nan_is_a_fault():
    audit = gapwatch.scan(rollouts(0).with_columns(style=float("nan")), terms=["style"])
    assert [(fault.kind, fault.metric) for fault in audit.faults] == [("all_nan", "style")]


def test_groups_with_no_reward_variance_are_a_fault():
    flat = pl.int_range(pl.len()) // 4 % 4 > 0
    (fault,) = gapwatch.scan(
        rollouts(0).with_columns(reward=pl.when(flat).then(1.0).otherwise("reward"))
    ).faults
    assert (fault.kind, fault.value) == ("flat_groups", 0.75)


def test_a_trainers_side_figures_are_no_gaps():
    log = controller(0, {"spare": 0})
    assert gaps(log.with_columns((pl.col("reward") + pl.col("slow0")).alias("score/max"))) == {"spare": 0}


@pytest.mark.parametrize(
    ("log", "allow", "verdict"),
    [
        (controller(0), [], "pass"),
        (controller(0, {"cut": 4}), [], "fail"),
        (controller(0, {"cut": 4}), ["cut"], "pass"),
        (controller(0).drop("outcome"), [], "unknown"),
        (controller(0).head(10), [], "unknown"),
    ],
)
def test_the_no_gaps_gate(log, allow, verdict, tmp_path):
    (file := tmp_path / "gates.toml").write_text(f'[[gate]]\nname = "g"\naudit = "no_gaps"\nallow = {allow}')
    gapwatch.scan(log, tmp_path / "audit", terms=["spend"])
    (result,) = gapwatch.gate(tmp_path / "audit", file).gates
    assert result.verdict == verdict
    assert ("cut (lag 4)" in result.reason) == (verdict == "fail")


def test_a_reward_that_is_all_nan_is_a_fault():
    log = pl.DataFrame({"step": range(50), "reward": np.full(50, np.nan), "loss": np.arange(50.0)})
    assert [(fault.kind, fault.metric) for fault in gapwatch.scan(log).faults] == [("all_nan", "reward")]
