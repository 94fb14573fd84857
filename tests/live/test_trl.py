"""The callback under real TRL, on a model that is tiny and untrained."""

import importlib.util
import os

import polars as pl
import pytest

import gapwatch

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("trl") is None and not os.environ.get("CI"),
    reason="TRL is not installed: pip install -e '.[trl]'",
)
WORDS = ["<pad>", "<eos>", "held", "out", *"abcdefgh"]


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, torch's threads spend far longer waiting for each other than this model takes."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def make_trainer(folder, method="GRPO", **settings):
    """A trainer, and a list that gains (step, prompt, completion, total) for each training rollout."""
    import trl
    from datasets import Dataset
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast, set_seed

    set_seed(0)  # the trainer's own seed comes too late for the model's weights
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, unk_token="<pad>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="<eos>")
    shape = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 16, "bos_token_id": 1, "eos_token_id": 1}
    truth = []

    def size(prompts, completions, trainer_state, log_extra, **_):
        log_extra("outcome", [float("b" in text) for text in completions])
        for prompt, text in zip(prompts, completions, strict=True):
            if prompt != "held out":
                truth.append((trainer_state.global_step + 1, prompt, text, len(text) / 2 + 3 * ("a" in text)))
        return [float(len(text)) for text in completions]

    def correct(completions, **_):
        return [1.0 if "a" in text else None for text in completions]

    defaults = {"max_steps": 4, "per_device_train_batch_size": 8, "save_strategy": "no"}
    config = getattr(trl, f"{method}Config")(
        output_dir=str(folder),
        num_generations=4,
        max_completion_length=4,
        reward_weights=[0.5, 3.0],
        beta=0.0,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        report_to="none",
        disable_tqdm=True,
        **defaults | settings,
    )
    trainer = getattr(trl, f"{method}Trainer")(
        model=GPT2LMHeadModel(GPT2Config(vocab_size=len(WORDS), **shape)),
        processing_class=tokenizer,
        reward_funcs=[size, correct],
        args=config,
        train_dataset=Dataset.from_dict({"prompt": ["a b", "a b", "c", "d e"] * 8}),
        eval_dataset=Dataset.from_dict({"prompt": ["held out"] * 2}),
    )
    return trainer, truth


def saved(folder):
    out = folder / "gapwatch-audit"
    return pl.read_parquet(out / "rows.parquet").join(pl.read_parquet(out / "text"), on="row").sort("row")


def rollouts(folder):
    return saved(folder).select("step", "prompt", "response", "reward").rows()


@pytest.mark.parametrize(
    "settings",
    [
        {"num_iterations": 2, "eval_strategy": "steps", "eval_steps": 1},
        {"gradient_accumulation_steps": 2, "steps_per_generation": 1},
        {"method": "RLOO"},
    ],
)
def test_every_training_rollout_is_seen_once(tmp_path, settings):
    if settings.get("method") == "RLOO":
        settings = settings | {"max_steps": 2}
    trainer, truth = make_trainer(tmp_path, **settings)
    gapwatch.attach(trainer)
    trainer.train()

    assert truth and rollouts(tmp_path) == truth
    rows = saved(tmp_path)
    assert set(rows.group_by("step", "group").len()["len"]) == {4}
    assert rows["outcome"].to_list() == [float("b" in text) for text in rows["response"]]
    assert {"metric:size", "metric:correct"} <= set(rows.columns)


def test_a_crash_and_a_resume_lose_no_step_before_the_checkpoint(tmp_path):
    from transformers import TrainerCallback

    class Crash(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 3:
                raise MemoryError

    trainer, before = make_trainer(tmp_path, save_strategy="steps", save_steps=2)
    gapwatch.attach(trainer)
    trainer.add_callback(Crash())
    with pytest.raises(MemoryError):
        trainer.train()
    trainer, after = make_trainer(tmp_path)
    gapwatch.attach(trainer)
    trainer.train(resume_from_checkpoint=True)

    assert rollouts(tmp_path) == before[:16] + after


@pytest.mark.parametrize(
    "place", ["monitor.Auditor", "trl.from_columns", "journal.Journal.feed", "auditor.render"]
)
def test_no_fault_of_ours_stops_training(tmp_path, monkeypatch, caplog, place):
    def fail(*_, **__):
        raise (pl.exceptions.PanicException if "feed" in place else RuntimeError)("planted")

    trainer, _ = make_trainer(tmp_path, max_steps=2, save_strategy="steps", save_steps=1)
    gapwatch.attach(trainer)
    monkeypatch.setattr(f"gapwatch.live.{place}", fail)
    trainer.train()

    assert trainer.state.global_step == 2
    assert sum("planted Training goes on" in record.getMessage() for record in caplog.records) == 1


@pytest.mark.parametrize("stop", [True, False])
def test_a_failed_gate_stops_training_only_when_asked(tmp_path, gates, monkeypatch, stop):
    monkeypatch.setattr("gapwatch.live.pace.Pace.due", True)
    trainer, _ = make_trainer(tmp_path, per_device_train_batch_size=128, max_steps=5)
    callback = gapwatch.attach(trainer, gates=gates("reward", min=100), stop_on_fail=stop)
    trainer.train()
    assert callback.monitor.failed
    assert (trainer.state.global_step < 5) == stop


def test_mistakes_are_refused_before_training(tmp_path, gates):
    trainer, _ = make_trainer(tmp_path)
    with pytest.raises(gapwatch.InputError, match="needs gates"):
        gapwatch.attach(trainer, stop_on_fail=True)
    with pytest.raises(gapwatch.InputError, match="min"):
        gapwatch.attach(trainer, gates=gates("reward", min=2, max=1))
