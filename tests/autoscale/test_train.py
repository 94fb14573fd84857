import json
import logging
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from filelock import FileLock
from gymnasium.utils.env_checker import check_env
from msgspec.structs import replace

import gapwatch
from gapwatch import autoscale
from gapwatch.autoscale.cluster import load_cluster
from gapwatch.autoscale.control.rule import Rule
from gapwatch.autoscale.forecasting import smoothing
from gapwatch.autoscale.learning import checkpoint
from gapwatch.autoscale.learning.envs import CommanderEnv, Setting, SoldiersEnv
from gapwatch.autoscale.learning.policy import Actors, Learned, actor
from gapwatch.autoscale.sim.play import forecasts_MD4, play
from gapwatch.autoscale.sim.scenarios import episode
from gapwatch.autoscale.sim.simulator import Simulator
from gapwatch.cli.main import main
from gapwatch.errors import InputError

TINY = Path(__file__).parents[2] / "examples/autoscale/tiny"
CLUSTER = load_cluster(TINY / "cluster.toml")
STAGES = ["forecaster", "soldiers", "commander", "joint", "shadow", "canary"]
KILLED_AFTER_ONE_UPDATE = """
import logging, os, signal, sys
from gapwatch.cli.main import main

def kill(record):
    return "update 1 of" not in record.getMessage() or os.kill(os.getpid(), signal.SIGKILL)

logging.getLogger("gapwatch").addFilter(kill)
main(sys.argv[1:])
"""


def options(home):
    names = {"cluster": "cluster.toml", "plan": "plan.toml", "gates": "gates", "out": "out"}
    return {option: home / name for option, name in names.items()}


def command(home):
    return ["autoscale", "train", *(f"--{option}={path}" for option, path in options(home).items())]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def soldiers_of(home):
    weights = checkpoint.load(home / "out/2-soldiers/checkpoint.safetensors", CLUSTER).weights["soldiers"]
    return np.concatenate([weights[name].ravel() for name in sorted(weights)])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The tiny example, killed in its second stage and then run again: its folder, result and log."""
    home = shutil.copytree(TINY, tmp_path_factory.mktemp("train") / "tiny")
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_ONE_UPDATE, *command(home)], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert not (home / "out/checkpoint.safetensors").exists()
    lines, log = [], logging.getLogger("gapwatch")
    level = log.level
    log.setLevel(logging.INFO)
    log.addFilter(keep := lambda record: lines.append(record.getMessage()))
    try:
        return home, autoscale.train(**options(home)), lines
    finally:
        log.removeFilter(keep)
        log.setLevel(level)


@pytest.fixture
def finished(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "tiny")


@pytest.fixture
def fresh(tmp_path):
    return shutil.copytree(TINY, tmp_path / "tiny")


def test_six_stages_pass_gates_that_were_sealed_first(trained):
    _, result, _ = trained
    assert [(stage.name, stage.verdict) for stage in result.stages] == [(name, "pass") for name in STAGES]
    assert {stage.ruling.seal for stage in result.stages} == {"before_run"}
    assert all(Path(stage.report).is_file() for stage in result.stages)
    assert checkpoint.load(Path(result.checkpoint), CLUSTER).about.passed == STAGES


def test_the_gap_detector_reaches_an_answer_at_every_stage(trained):
    for stage in trained[1].stages:
        assert stage.gap_search.inconclusive is None
        assert stage.gap_search.tested


def test_a_killed_run_goes_on_from_its_last_update(trained):
    home, result, lines = trained
    assert [stage.reused for stage in result.stages] == [True] + [False] * 5
    assert next(line for line in lines if " update " in line).startswith("soldiers update 2 of 2")
    assert not list(home.glob("out/*/draft*"))


def test_evaluate_plays_the_checkpoint_on_episodes_that_no_gate_saw(trained, tmp_path):
    home, result, _ = trained
    evaluation = autoscale.evaluate(
        tmp_path / "out",
        cluster=home / "cluster.toml",
        checkpoint=result.checkpoint,
        controllers=["learned"],
        scenarios=["flash"],
        seeds=1,
    )
    assert evaluation.controllers["learned"].node_hours > 0
    logs = [*home.glob("out/[2-6]-*/gated.parquet"), tmp_path / "out/learned-domains.parquet"]
    episodes = pl.concat([pl.read_parquet(path)["episode"].unique() for path in logs])
    assert len(logs) == 6
    assert episodes.is_unique().all()
    assert episodes.str.extract(r"(\d+)$").cast(int).head(-1).min() > 2**33


def test_a_changed_forecaster_redoes_stage_3_onward_and_leaves_the_soldiers(finished):
    # So short a lesson may have been undone. These weights are known, and no training would make them again.
    path = finished / "out/2-soldiers/checkpoint.safetensors"
    saved = checkpoint.load(path, CLUSTER)
    known = {name: 0.99 * array.numpy() for name, array in saved.network("soldiers").state_dict().items()}
    checkpoint.Checkpoint(saved.about, saved.forecaster, {"soldiers": known}).save(path)
    before = soldiers_of(finished)
    edit(finished / "plan.toml", "\ndays = 14", "\ndays = 12")
    result = autoscale.train(**options(finished))
    assert [stage.reused for stage in result.stages] == [False, True, False, False, False, False]
    assert np.array_equal(soldiers_of(finished), before)
    assert (finished / "out/previous.safetensors").read_bytes() != Path(result.checkpoint).read_bytes()


def test_a_failed_gate_stops_training_and_says_why(fresh, capsys):
    edit(fresh / "gates/forecaster.toml", "max = 0.10", "max = 0.001")
    assert main(command(fresh)) == 1
    said = " ".join(capsys.readouterr().out.split())
    assert "Training stopped at the forecaster stage" in said
    assert "15-minute error" in said
    assert "0.001" in said
    assert [path.name for path in fresh.glob("out/[1-6]-*")] == ["1-forecaster"]
    assert not (fresh / "out/checkpoint.safetensors").exists()


def test_too_few_episodes_for_the_built_in_gate_is_no_pass(fresh, capsys):
    (fresh / "gates/soldiers.toml").unlink()
    edit(fresh / "plan.toml", "soldier_updates = 2", "soldier_updates = 0")
    edit(fresh / "plan.toml", "episodes = 8", "episodes = 2")
    assert main([*command(fresh), "--json"]) == 3
    result = json.loads(capsys.readouterr().out)
    assert [stage["verdict"] for stage in result["stages"]] == ["pass", "unknown"]
    assert result["checkpoint"] is None


@pytest.mark.parametrize(
    ("folder", "message"), [("gates", "which was sealed when"), ("out/gates", "changed since it was sealed")]
)
def test_a_gate_edited_after_sealing_is_refused(finished, folder, message):
    edit(finished / folder / "joint.toml", "max = 0.4", "max = 0.9")
    with pytest.raises(InputError, match=f"joint.toml.*{message}"):
        autoscale.train(**options(finished))
    assert (finished / "out/checkpoint.safetensors").exists()


def test_gates_cannot_be_swapped_or_quietly_sealed_again(finished):
    with pytest.raises(InputError, match="Give the same --gates"):
        autoscale.train(**options(finished) | {"gates": None})
    (finished / "out/gates/joint.toml.seal").unlink()
    with pytest.raises(InputError, match="seal is missing"):
        autoscale.train(**options(finished))


def test_a_change_that_is_owned_is_judged_and_mentioned(finished):
    for folder in ("gates", "out/gates"):
        edit(finished / folder / "forecaster.toml", "max = 0.10", "max = 0.001")
    gapwatch.seal(finished / "out/gates/forecaster.toml", force=True)
    (stage,) = autoscale.train(**options(finished)).stages
    assert stage.verdict == "fail"
    assert "changed after the run began" in stage.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[canary]", '[canary]\nscenarios = ["flood"]', "plan.toml.*canary.*'flood'"),
        ("episodes = 12", "episods = 12", "plan.toml.*episods"),
        ("[shadow]", "[shadow", "plan.toml"),
    ],
)
def test_a_faulty_plan_is_refused_before_any_work(fresh, old, new, message):
    edit(fresh / "plan.toml", old, new)
    with pytest.raises(InputError, match=message):
        autoscale.train(**options(fresh))
    assert not (fresh / "out").exists()


def test_a_plan_keeps_the_built_in_values_of_keys_that_it_leaves_out(trained):
    assert "scenarios" not in (TINY / "plan.toml").read_text()
    scenarios = pl.read_parquet(trained[0] / "out/4-joint/gated.parquet")["scenario"]
    assert set(scenarios) == {"flash", "double_spike", "outage", "early_sale"}


def test_a_misnamed_gate_file_is_not_passed_over(fresh):
    (fresh / "gates/joint.toml").rename(fresh / "gates/jiont.toml")
    with pytest.raises(InputError, match=r"jiont\.toml"):
        autoscale.train(**options(fresh))


def test_a_folder_that_is_busy_or_someone_elses_is_left_alone(finished):
    index = (finished / "out/training.json").stat().st_mtime_ns
    with FileLock(finished / "out/.lock"), pytest.raises(InputError, match="in use"):
        autoscale.train(**options(finished))
    assert (finished / "out/training.json").stat().st_mtime_ns == index
    with pytest.raises(InputError, match="other than a training run"):
        autoscale.train(**options(finished) | {"out": finished / "gates"})
    assert not (finished / "gates/.lock").exists()


def test_a_checkpoint_for_another_cluster_shape_is_refused(trained):
    with pytest.raises(InputError, match="tiers P0, P2, and this cluster's are P0, P0, P1, P2, P3"):
        autoscale.evaluate(checkpoint=trained[1].checkpoint)


def test_a_checkpoint_of_a_later_format_is_refused(trained, tmp_path):
    good = checkpoint.load(Path(trained[1].checkpoint), CLUSTER)
    later = checkpoint.Checkpoint(replace(good.about, gapwatch_checkpoint_format=2), good.forecaster)
    later.save(tmp_path / "later")
    with pytest.raises(InputError, match=r"later has format 2.*Upgrade"):
        autoscale.evaluate(cluster=TINY / "cluster.toml", checkpoint=tmp_path / "later")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-5000] + bytes([data[-5000] ^ 1]) + data[-4999:],
        lambda data: data.replace(rb"\"top\":4", rb"\"top\":5"),
        lambda data: safetensors.numpy.save({"other": np.zeros(3)}),
    ],
    ids=["empty", "cut short", "one bit", "edited header", "another model"],
)
def test_a_damaged_checkpoint_is_refused(trained, tmp_path, damage):
    (tmp_path / "bad").write_bytes(damage(Path(trained[1].checkpoint).read_bytes()))
    with pytest.raises(InputError, match=r"bad is.* damaged"):
        autoscale.evaluate(cluster=TINY / "cluster.toml", checkpoint=tmp_path / "bad")


@pytest.mark.parametrize("kind", [CommanderEnv, SoldiersEnv])
def test_the_environments_pass_gymnasiums_checker(kind):
    check_env(kind(Setting(CLUSTER, minutes=5)), skip_render_check=True)


def test_an_untrained_policy_is_the_rule():
    about = checkpoint.About(tiers=["P0", "P2"], top=4, rule=CLUSTER.rule, seed=0, command="")
    new = checkpoint.Checkpoint(about, smoothing())
    actors = Actors(actor(new.network("commander")), actor(new.network("soldiers")), top=4)
    bounds = []
    for make in (Rule, lambda fleet: Learned(fleet, actors)):
        simulator = Simulator(CLUSTER, episode(CLUSTER, "early_sale", 0, minutes=30))
        decisions = play(simulator, make(simulator.fleet), forecasts_MD4(simulator, smoothing()))
        bounds.append(np.array([decision.bounds for decision in decisions]))
    assert np.ptp(bounds[0], axis=0).all()
    assert np.array_equal(*bounds)
