import importlib
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapwatch
from gapwatch.errors import InputError
from gapwatch.readers import read

SENTIMENT = Path(__file__).parents[1] / "data" / "trl-sentiment"
STATE = SENTIMENT / "trainer_state.json"


def writer(module):
    return importlib.import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


def load(path, **columns):
    run = read(path, columns)
    return pl.concat(run.batches, how="diagonal"), run.source


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def jsonl(path, rows):
    return save(path, "".join(json.dumps(row) + "\n" for row in rows))


def state(folder, history):
    return save(folder / "trainer_state.json", json.dumps({"global_step": 1, "log_history": history}))


def events(folder, rewards, start=0, **options):
    with writer("torch.utils.tensorboard").SummaryWriter(folder) as board:
        for step, reward in rewards.items():
            board.add_scalar("reward", reward, step, walltime=1.8e9 + start + step, **options)
        board.add_text("notes", "no number")
    return folder


def test_a_real_trainer_state_tells_a_short_story():
    audit = gapwatch.scan(STATE)
    story = {event.features[0]: event.direction for event in audit.events}
    assert story.items() >= {"reward": "rise", "distinct_words": "fall", "entropy": "fall"}.items()
    assert len(story) <= 5
    assert audit.source.logged_means
    assert audit.source.components == ["distinct_words", "sentiment"]
    assert not {"epoch", "learning_rate", "num_tokens", "step_time", "train_loss"} & {*audit.source.metrics}


@pytest.mark.parametrize("seed", range(3))
def test_the_same_entries_in_random_order_are_quiet(tmp_path, seed):
    history = json.loads(STATE.read_text())["log_history"][:-1]
    rising = ("step", "epoch", "num_tokens", "learning_rate")
    order = np.random.default_rng(seed).permutation(len(history))
    state(tmp_path, [history[i] | {k: old[k] for k in rising} for old, i in zip(history, order, strict=True)])
    assert not gapwatch.scan(tmp_path).events


def test_the_newest_whole_checkpoint_is_read_with_evaluation_apart(tmp_path):
    history = [
        {"step": 1, "reward": 1.0, "rewards/idle/mean": None, "rewards/correct/mean": 0.5},
        {"step": 2, "reward": 2.0, "rewards/idle/mean": float("nan"), "rewards/correct/mean": 0.7},
        {"step": 2, "eval_reward": 9.0, "eval_runtime": 3.0},
        {"step": 2, "train_runtime": 5.0, "train_loss": 0.1},
    ]
    state(tmp_path / "checkpoint-9", history[:1])
    state(tmp_path / "checkpoint-10", history)
    save(tmp_path / "checkpoint-11" / "trainer_state.json", '{"log_history": [{"st')
    jsonl(tmp_path / "tasks.jsonl", [{"task_id": "a", "code": "def f(): ..."}])
    table, source = load(tmp_path, outcome="eval_reward")
    assert table.select("step", "reward", "outcome").rows() == [(1, 1.0, None), (2, 2.0, 9.0)]
    assert source.metrics == source.components == ["idle", "correct"]


@pytest.mark.parametrize(("times", "step"), [((1001, 999), 10), ((1005, 1003), 10), ((1060, 999), 9)])
def test_the_order_of_a_copy_does_not_choose_the_checkpoint_but_a_resume_does(tmp_path, times, step):
    for number, time in zip((9, 10), times, strict=True):
        os.utime(state(tmp_path / f"checkpoint-{number}", [{"step": number, "reward": 1.0}]), (time, time))
    assert load(tmp_path)[0]["step"].to_list() == [step]


@pytest.mark.parametrize("with_state", [True, False])
def test_completions_name_the_terms_that_count(tmp_path, with_state):
    (tmp_path / "completions").mkdir()
    for file in sorted((SENTIMENT / "completions").iterdir())[:10]:
        frame = pl.read_parquet(file).with_columns(idle=pl.lit(None, pl.Float64))
        frame.write_parquet(tmp_path / "completions" / file.name)
    if with_state:
        names = ("sentiment", "distinct_words", "idle")
        state(tmp_path, [{"step": 1} | {f"rewards/{name}/mean": 0 for name in names}])
    source = load(tmp_path)[1]
    assert source.components == ["sentiment", "idle"]  # distinct_words has no weight
    assert "idle" in source.metrics
    assert not source.logged_means


def test_rollouts_come_before_scalars_and_separate_runs_are_refused(tmp_path):
    for name in "ab":
        state(tmp_path / name, [{"step": 1, "reward": 1.0}])
    with pytest.raises(InputError, match="2 runs"):
        read(tmp_path)
    jsonl(tmp_path / "a" / "1.jsonl", [{"prompt": "q", "response": "r", "reward": 3}])
    assert load(tmp_path / "a")[0]["response"].to_list() == ["r"]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(2, 8)), min_size=1, max_size=4))
def test_only_what_the_last_attempt_kept_is_read(tmp_path_factory, attempts):
    rows, kept = [], []
    for number, (back, length) in enumerate(attempts):
        kept = kept[: -back - 1]
        for step in range(len(kept), len(kept) + length):
            rows += [{"step": step, "reward": number}, {"step": step, "loss": -number}]
            kept.append((step, number, -number))
    table, _ = load(jsonl(tmp_path_factory.mktemp("run") / "metrics.jsonl", rows))
    assert table.select("step", "reward", "metric:loss").rows() == kept


def test_entries_marked_as_evaluation_get_their_own_columns(tmp_path):
    rows = [
        {"step": step, "split": split, "reward": reward, "time": 1.8e9 + step, "lr": 0.1, "env": "sums"}
        for step in (1, 2, 4, 3)
        for split, reward in (("train", step), ("eval", -step))
    ]
    table, source = load(jsonl(tmp_path / "metrics.jsonl", rows))
    assert table.select("reward", "metric:eval_reward").rows() == [(n, -n) for n in (1, 2, 3, 4)]
    assert table["time"].dt.epoch("s").to_list() == [1.8e9 + n for n in (1, 2, 3, 4)]
    assert (source.metrics, source.slices) == (["eval_reward"], ["env"])


@pytest.mark.parametrize(
    "row",
    [
        lambda i: {"step": i // 4, "sizes": [i]},
        lambda i: {"step": i % 4, "episode": i // 4},
        lambda i: {"step": i % 4, "seed": i // 4},
        lambda i: {"step": i % 4, "domain": "abc"[i // 4]},
    ],
)
def test_samples_in_a_file_called_metrics_are_all_kept(tmp_path, row):
    table, source = load(jsonl(tmp_path / "metrics.jsonl", [row(i) | {"reward": i} for i in range(12)]))
    assert (table.height, source.logged_means) == (12, False)


@pytest.mark.parametrize("style", [{}, {"new_style": True}, {"new_style": True, "double_precision": True}])
def test_event_folders_are_one_run_only_across_a_resume(tmp_path, style):
    events(tmp_path / "first", dict.fromkeys(range(0, 100, 10), 1.0), **style)
    events(tmp_path / "second", {25: 2.0, 35: 2.0}, 1000, **style)
    assert load(tmp_path)[0].select("step", "reward").rows() == [(0, 1), (10, 1), (20, 1), (25, 2), (35, 2)]
    events(tmp_path / "third", {0: 3.0}, 2000, **style)
    with pytest.raises(InputError, match="3 runs"):
        read(tmp_path)


def test_a_damaged_event_file_never_gives_a_wrong_value(tmp_path):
    (file,) = events(tmp_path, {1: 1.0, 2: 2.0, 3: 3.0}).iterdir()
    file.write_bytes(file.read_bytes().replace(np.float32(2).tobytes(), np.float32(7).tobytes())[:-3])
    table, source = load(file)
    assert table["reward"].to_list() == [1, 3]
    assert source.skipped == {"damaged records": 1, "torn last records": 1}


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gapwatch.readers.tensorboard", None)
    monkeypatch.delattr("gapwatch.readers.tensorboard", raising=False)
    with pytest.raises(InputError, match=r"gapwatch\[tensorboard\]"):
        read(save(tmp_path / "events.out.tfevents.1.host", ""))


def test_hugging_face_events_read_as_the_state_does(tmp_path):
    with writer("torch.utils.tensorboard").SummaryWriter(tmp_path) as board:
        callback = writer("transformers.integrations").TensorBoardCallback(board)
        for entry in json.loads(STATE.read_text())["log_history"]:
            callback.on_log(
                None, writer("transformers").TrainerState(global_step=entry.pop("step")), None, entry
            )
    (ours, source), (theirs, expected) = load(tmp_path), load(STATE)
    assert (source.metrics, source.components) == (expected.metrics, expected.components)
    assert ours["reward"].to_list() == pytest.approx(theirs["reward"].to_list())


def test_what_stable_baselines3_writes(tmp_path):
    sb3 = writer("stable_baselines3")
    from stable_baselines3.common import env_util, logger, monitor

    envs = env_util.make_vec_env("CartPole-v1", 2, seed=0, monitor_dir=tmp_path)
    model = sb3.PPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=0)
    model.set_logger(logger.configure(str(tmp_path), ["csv", "tensorboard"]))
    model.learn(512).logger.close()
    envs.close()
    episodes = monitor.load_results(str(tmp_path))
    (tmp_path / "eval").mkdir()
    shutil.copy(tmp_path / "0.monitor.csv", tmp_path / "eval")

    table, source = load(tmp_path)
    assert table["reward"].to_list() == episodes["r"].tolist()
    assert table["step"].to_list() == episodes["l"].cumsum().tolist()
    assert (source.metrics, source.logged_means) == (["episode_length"], False)
    for file in (tmp_path / "progress.csv", *tmp_path.glob("events*")):
        table, source = load(file)
        assert table["step"].to_list() == [128, 256, 384, 512]
        assert (table["reward"].count(), table["metric:rollout/ep_rew_mean"].count()) == (1, 4)
        assert "train/approx_kl" in source.metrics
        assert not {"time/fps", "train/n_updates", "train/clip_range"} & {*source.metrics}


def test_a_monitor_file_with_no_header_and_a_second_launch(tmp_path):
    table, _ = load(save(tmp_path / "monitor.csv", "1.0,10,0.5\n2.0,5,0.9\n3.0,7,0.1\n4.0,"))
    assert table.select("step", "reward").rows() == [(10, 1), (15, 2), (22, 3)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("r;l;t\n1,5;1.000;0,5\n2,5;20;0,7\n3,5;20;0,9\n", "thousands"),
        ("r,l\n1,2\n", "r, l and t"),
    ],
)
def test_an_unclear_monitor_file_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        load(save(tmp_path / "monitor.csv", text))


def test_progress_headers_match_in_any_case(tmp_path):
    text = "Rollout/Ep_Rew_Mean,ROLLOUT/EP_LEN_MEAN,Time/Total_Timesteps\n1,10,100\n2,10,200\n3,10,1100\n"
    assert load(save(tmp_path / "progress.csv", text))[0]["reward"].to_list() == [1, None, 3]


@pytest.mark.parametrize(("seed", "gain"), [(0, 0), (1, 0), (2, 0), (3, 1)])
def test_a_rolling_mean_alerts_only_when_the_episodes_change(tmp_path, seed, gain):
    returns = pl.Series(np.random.default_rng(seed).normal(size=8000) + gain * (np.arange(8000) > 5000))
    pl.DataFrame({"rollout/ep_rew_mean": returns.rolling_mean(100, min_samples=1)}).with_columns(
        pl.lit(200).alias("rollout/ep_len_mean"), (pl.int_range(8000) * 200).alias("time/total_timesteps")
    )[9::10].write_csv(tmp_path / "progress.csv")
    assert [event.features for event in gapwatch.scan(tmp_path).events] == [["reward"]] * gain


def test_a_large_table_with_no_step_keeps_labels_and_counts_strays(tmp_path):
    values = np.random.default_rng(0).normal(size=900_000)
    frame = pl.DataFrame({"length": values}).cast(pl.String).with_columns(task_id=pl.lit("1.10"))
    frame[-1, "length"] = "oops"
    frame.write_csv(tmp_path / "log.csv")
    table, source = load(tmp_path)
    assert source.metrics == ["logged_length"]
    assert np.array_equal(table["metric:logged_length"][:-1], values[:-1])
    assert table["task"].unique().to_list() == ["1.10"]
    assert list(source.skipped.values()) == [1]
