"""Each trainer's format and its traps. The files under data/trainers come from the projects' own writers."""

import gzip
import json
import math
import os
import re
import shutil
import struct
import sys
import zipfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import load, write

from gapwatch.errors import InputError

WRITTEN = Path(__file__).parents[1] / "data" / "trainers"
ASK, CALL = "Add 2 and 3.", 'add({"a":2,"b":3})'
TEXT = ("prompt", "response", "reasoning", "tools")


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def chatml(*turns):
    """A conversation that alternates from the user, and ends where the assistant would speak."""
    said = (f"<|im_start|>{('user', 'assistant')[i % 2]}\n{turn}<|im_end|>\n" for i, turn in enumerate(turns))
    return "".join(said) + "<|im_start|>assistant\n"


def noted(source, words):
    return any(words in note for note in source.notes)


@pytest.mark.parametrize(
    ("flat", "own"),
    [
        ("a<|im_end|>\n" + chatml("wrong", "b", "wrong") + "c<|im_end|>", "a\n\nb\n\nc"),
        ("a<|im_end|>\n<|im_start|>user\ncut off", "a\n\n"),
        (
            "a<|eot_id|><|start_header_id|>ipython<|end_header_id|>\n\nwrong<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\nb<|eot_id|>",
            "a\n\nb",
        ),
        ("a<end_of_turn>\n<start_of_turn>user\nwrong<end_of_turn>\n<start_of_turn>model\nb", "a\n\nb"),
        (
            "a\nuser\n<tool_response>\nx\n</tool_response>\n<tool_response>y</tool_response>\nassistant\nb",
            "a\n\nb",
        ),
        ("I ran it: <tool_response>passed</tool_response>", None),  # the policy's own invention
        ("a\nuser\nThanks!\nassistant\nb", None),
    ],
)
def test_flat_text_keeps_only_the_policys_turns(flat, own):
    rows = [{"input": "q", "output": text, "score": 1, "step": 1} for text in ("plain", flat)]
    table, source = load(rows)
    assert table["response"].to_list() == ["plain", own or flat]
    assert sum(source.skipped.values()) == (own is not None)
    assert noted(source, "cannot be told") == ("Thanks" in flat)


# verifiers and prime-rl


def trace(answer="5", **more):
    nodes = [
        {"message": user(ASK), "sampled": False},
        {"parent": 0, "message": assistant(answer), "sampled": True},
    ]
    return {"version": 2, "id": answer, "nodes": nodes, "rewards": {"right": 0.8, "tidy": 0.1}} | more


def flat(**more):
    call = json.dumps({"id": "c", "name": "add", "arguments": '{"a":2,"b":3}'})
    completion = [assistant("") | {"tool_calls": [call]}, {"role": "tool", "content": "five"}, assistant("5")]
    row = {"example_id": 4, "prompt": [user(ASK)], "completion": completion, "reward": 1.0, "error": None}
    return row | {"metrics": {"right": 1.0}, "right": 1.0, "timing": {"total_ms": 3.5}} | more


def test_verifiers_traces_as_really_written():
    table, source = load(WRITTEN / "verifiers")
    assert table.select(*TEXT).rows() == [(ASK, answer, "Small.", CALL) for answer in "56"]
    assert table.select("step", "group", "task", "reward").rows() == [(10, 0, "4", 1.3), (10, 0, "4", 0.5)]
    assert source.format == "verifiers"
    assert source.components == ["rewards.right", "rewards.tidy", "rewards.late"]


def test_prime_rl_reads_one_copy_of_training_and_trusts_the_folder(tmp_path):
    for step in (2, 10):
        for folder in ("train/all", "train/effective", "eval/all"):
            rows = [trace(folder, run={"step": 99}, info={"group_id": g}) for g in "aba"]
            write(tmp_path / f"run_default/rollouts/step_{step}/{folder}/traces.jsonl", rows)
        write(tmp_path / f"run_default/rollouts/step_{step}/rank_0.jsonl", [{"step": 1, "text": "tokens"}])
    write(tmp_path / "metrics.jsonl", [{"step": 2, "reward": 0}])
    table, source = load(tmp_path)
    assert table.select("step", "group").rows() == [(s, g) for s in (2, 10) for g in (0, 0, 1)]
    assert (source.format, set(table["response"])) == ("prime-rl", {"train/all"})
    assert table["reward"].to_list() == pytest.approx([0.9] * 6)  # bare rewards are already weighted
    assert load(tmp_path / "run_default/rollouts/step_10/eval")[0]["step"].to_list() == [10] * 3


def test_a_trace_is_a_tree_and_not_every_trace_is_the_policys(tmp_path):
    said = [(user(ASK), None, 0), (assistant("example"), 0, 0), (assistant("a"), 1, 1), (user("more"), 2, 0)]
    said += [(assistant("b"), 3, 1), (assistant("c"), 2, 1)]
    nodes = [{"message": message, "parent": parent, "sampled": bool(own)} for message, parent, own in said]
    traces = [
        trace(nodes=nodes, rewards={"right": None}, metrics={"turns": 3}),
        trace(agent={"trainable": False}),
    ]
    episodes = [{"id": "e", "traces": []}, {"id": "f", "traces": traces}, {"id": "g", "traces": [7]}]
    table, source = load(write(tmp_path / "renamed.jsonl", episodes))
    assert table.select("step", "response", "reward").rows() == [(0, "a\n\nb\n\nc", None)]
    assert list(source.skipped.values()) == [1, 1, 1, 1]


def test_flat_rows_have_their_metrics_once_and_may_have_failed(tmp_path):
    rows = [flat(prompt=None, completion=None, reward=0.0), flat(policy_version=3)]
    write(tmp_path / "evals/sums--toy/abcd1234/results.jsonl", rows)
    write(tmp_path / "run/rollouts/step_3/train_rollouts.jsonl", rows)
    write(tmp_path / "run/rollouts/step_3/eval_rollouts_sums.jsonl", rows)
    for folder, step, name in (("evals", 0, "verifiers"), ("run", 3, "prime-rl")):
        table, source = load(tmp_path / folder)
        assert table.select("step", "task", "reward", *TEXT).rows() == [
            (step, "4", 1.0, ASK, "5", None, CALL)
        ]
        assert (source.format, source.metrics) == (name, ["right"])


def test_evaluations_are_one_run_only_if_they_name_checkpoints(tmp_path):
    for name in ("a/toy-step-20", "a/toy-step-100", "b/one", "b/other"):
        write(tmp_path / name / "results.jsonl", [flat()])
    assert load(tmp_path / "a")[0]["step"].to_list() == [20, 100]
    with pytest.raises(InputError, match="2 runs here"):
        load(tmp_path / "b")


def test_columns_can_be_chosen_in_a_trainers_format(tmp_path):
    for step in (1, 2):
        write(tmp_path / f"step_{step}/train/all/traces.jsonl", [trace(metrics={"at": 9 - step})])
    table, _ = load(tmp_path, {"reward": "rewards.tidy", "step": "metrics.at"})
    assert table.select("step", "reward").rows() == [(7, 0.1), (8, 0.1)]
    with pytest.raises(InputError, match=r"Did you mean 'rewards\.tidy'"):
        load(tmp_path, {"outcome": "rewards.tid"})


# ms-swift


def batch(step, tag="train", **more):
    right, tidy = np.random.default_rng(step).normal(size=(2, 2, 4))
    tidy[0, 0] = math.nan
    total = 2 * right + 0.5 * np.nan_to_num(tidy)
    advantages = (total - total.mean(1, keepdims=True)) / (total.std(1, ddof=1, keepdims=True) + 1e-4)
    numbers = {"IsRight": right, "Tidy": tidy, "advantages": advantages, "entropy": total}
    text = {"step": [str(step)] * 8, "prompt": list("aaaabbbb"), "completion": [f"{tag}\u2028"] * 8}
    return text | {name: found.ravel().tolist() for name, found in numbers.items()} | more


def test_swift_has_parallel_arrays_and_no_total(tmp_path):
    write(tmp_path / "v0-20260101-120000/completions.jsonl", [batch(2), batch(10, solution=["5"] * 3)])
    table, source = load(tmp_path)
    assert table["step"].to_list() == [2] * 8 + [10] * 8
    assert table["reward"].to_list() == pytest.approx(table["metric:entropy"].to_list())
    assert (source.format, source.components) == ("ms-swift", ["IsRight", "Tidy"])
    assert list(source.skipped.values()) == [3]


def test_swift_leaves_out_evaluation_repeats_and_abandoned_steps(tmp_path):
    first = [batch(1), batch(2), batch(2, "eval"), batch(3, "old"), batch(4, "old")]
    first += [batch(3), batch(3) | {"step": ["4"] * 8}, batch(5, "old")]
    write(tmp_path / "v0-20260101-120000/completions.jsonl", first)
    write(tmp_path / "v1-20260102-120000/completions.jsonl", [batch(5), batch(6, "eval"), batch(7)])
    state = {"log_history": [{"step": step, "eval_loss": 1} for step in (2, 6)]}
    write(tmp_path / "v1-20260102-120000/checkpoint-7/trainer_state.json", [state])
    table, _ = load(tmp_path)
    assert table.select("step", "response").rows()[::8] == [(s, "train\u2028") for s in (1, 2, 3, 5, 7)]
    write(tmp_path / "v2-20260103-120000/completions.jsonl", [batch(1)])
    with pytest.raises(InputError, match="3 runs here"):
        load(tmp_path)


def test_swift_puts_earlier_turns_in_the_prompt(tmp_path):
    prompts = [chatml("1+1?", "2", ASK, guess, "wrong") for guess in "46"]
    row = {"gen_step": [3, 3], "prompt": prompts, "completion": ["5", "7"], "num_turns": [2, 2]}
    table, _ = load(write(tmp_path / "completions.jsonl", [row | {"advantages": [1, -1]}]))
    assert table.select("step", "group", "response").rows() == [(3, 0, "4\n\n5"), (3, 0, "6\n\n7")]
    assert set(table["prompt"]) == {chatml("1+1?", "2", ASK)}


def test_swift_on_ray_writes_ordinary_rows(tmp_path):
    write(tmp_path / "completions.jsonl", [{"gen_step": 10, "prompt": ASK, "completion": "5", "reward": 1.0}])
    assert load(tmp_path)[0].select("step", "response", "reward").rows() == [(10, "5", 1.0)]


# NeMo-RL


def nemo(content=(ASK, "5", "correct"), mask=(0, 1, 0), **more):
    row = {"content": list(content), "rewards": 1.0} | more
    row |= {"token_loss_mask": [*mask, 0, 0], "input_lengths": len(mask)} if mask else {}
    return {key: [value] for key, value in row.items()} | {"idx": 0}


@pytest.mark.parametrize(
    ("content", "mask", "own"),
    [
        ([ASK, "5", "correct"], [0, 1, 0], "5"),
        ([ASK, "4", "wrong", "5", "correct"], [0, 1, 1, 0, 1, 0], "4\n\n5"),
        (["Be brief.", ASK, "5", "correct"], [0, 0, 1, 0], "5"),
        (["Be brief.", ASK, "5"], [0] * 8 + [1], "5"),
        ([ASK, "5" * 40, "wrong"], [0] * 4 + [1] * 12, "5" * 40),  # no room was left for the reply's tokens
        ([ASK, "5"], [0, 1], "5"),
        ([ASK, "5", "correct"], None, "5"),
        ([user(ASK), assistant("5"), {"role": "environment", "content": "correct"}], None, "5"),
    ],
)
def test_nemo_feedback_is_never_the_response(tmp_path, content, mask, own):
    table, source = load(write(tmp_path / "train_data_step10.jsonl", [nemo(content, mask)]))
    assert table.select("step", "response", "reward").rows() == [(10, own, 1.0)]
    assert (source.format, source.metrics) == ("nemo-rl", [])


def test_nemo_resumes_in_a_new_folder_and_filters_its_rewards(tmp_path):
    for launch, steps in ((1, (1, 2, 3, 10)), (2, (3, 4))):
        for step in steps:
            write(
                tmp_path / f"exp_00{launch}/train_data_step{step}.jsonl", [nemo(filtered_rewards=launch / 4)]
            )
    write(tmp_path / "exp_001/val_data_step2.jsonl", [nemo()])
    assert load(tmp_path)[0].select("step", "reward").rows() == [(1, 0.25), (2, 0.25), (3, 0.5), (4, 0.5)]
    write(tmp_path / "exp_003/train_data_step1.jsonl", [nemo()])
    with pytest.raises(InputError, match="3 runs here"):
        load(tmp_path)


def test_files_that_a_resume_has_not_overtaken_are_left_out(tmp_path):
    for step, time in enumerate([0, 500, 510, 30, 40], 1):
        os.utime(write(tmp_path / f"train_data_step{step}.jsonl", [nemo()]), (time, time))
    assert load(tmp_path)[0]["step"].to_list() == [1, 2, 3]


# SkyRL and AReaL


def test_skyrl(tmp_path):
    row = {
        "input_prompt": chatml(ASK),
        "env_class": "sums",
        "env_extras": {"n": 1},
        "data_source": "toy/sums",
    }
    row["output_response"] = "4<|im_end|>\n" + chatml("wrong") + "5<|im_end|>"
    for folder in ("global_step_10_evals", "global_step_5_evals"):
        write(tmp_path / folder / "toy_sums.jsonl", [row | {"score": [0.25, 0, 0.5]}])
        write(tmp_path / folder / "val_more.jsonl", [row | {"score": 1.0}])
        write(tmp_path / folder / "aggregated_results.jsonl", [{"eval/all/avg_score": 0.5}])
    table, source = load(tmp_path)
    assert table.select("step", "reward").rows() == [(s, r) for s in (5, 10) for r in (0.75, 1.0)]
    assert (source.format, set(table["response"])) == ("skyrl", {"4\n\n5"})
    assert noted(source, "evaluation rollouts")
    alone = (tmp_path / "global_step_5_evals").rename(tmp_path / "eval_only")
    assert load(alone)[0]["step"].to_list() == [0, 0]


def areal(prompt, completion="5<|im_end|>", version=10, task=81):
    row = {"task_id": task, "sample_idx": 0, "seqlen": 9, "head_version": -1, "tail_version": version}
    return row | {"reward": 1.0, "prompt": prompt, "completion": completion}


def test_areal_has_versions_for_steps_and_a_file_for_each_group(tmp_path):
    for version, task in ((10, 3), (10, 81), (9, 200)):
        write(tmp_path / f"rollout/{version}/{task}.jsonl", [areal(chatml(ASK), "5", version, task)] * 2)
    write(tmp_path / "rollout/11/7.jsonl", [areal(chatml(q), "5", 11) for q in (ASK, "after a restart")])
    write(tmp_path / "eval-rollout/10/1.jsonl", [areal(chatml(ASK), "eval")])
    table, source = load(tmp_path)
    groups = [(9, 0), (9, 0), (10, 0), (10, 0), (10, 1), (10, 1), (11, 0), (11, 1)]
    assert table.select("step", "group").rows() == groups
    assert (source.format, source.metrics, table["task"].count()) == ("areal", [], 0)


def test_areal_ends_a_multi_turn_prompt_too_late(tmp_path):
    whole, examples = chatml(ASK, "four", "wrong") + "5<|im_end|>", chatml("1+1?", "2", ASK) + "<think>\n"
    cuts = range(len(chatml(ASK)), len(whole) - len("5<|im_end|>"))
    rows = [*(areal(whole[:cut], whole[cut:]) for cut in cuts), areal(examples)]
    table, _ = load(write(tmp_path / "rollout/10/81.jsonl", rows))
    assert set(table.select("prompt", "response").rows()) == {(chatml(ASK), "four\n\n5"), (examples, "5")}


# ART and tinker-cookbook


def test_art_as_really_written(tmp_path):
    folder = shutil.copytree(WRITTEN / "art", tmp_path / ".art/sums/models/toy/trajectories")
    shutil.copytree(folder / "train", folder / "val")
    table, source = load(tmp_path)
    assert table.select("step", "group", "response", "tools", "reward", "metric:metrics.right").rows() == [
        (10, 0, "5", CALL, 0.9, 1.0),
        (10, 0, "6", None, 0.1, None),
        (10, 0, "7", None, 0.2, None),
    ]
    assert table["prompt"].to_list() == [f"Add 1 and 1.\n\n2\n\n{ASK}", ASK, ASK]
    assert (source.format, source.skipped["empty groups and trajectories"]) == ("art", 1)


def test_older_art(tmp_path):
    older = (
        pl.read_parquet(WRITTEN / "art/train/0010.parquet").head(1).select(~pl.selectors.ends_with("_json"))
    )
    older.drop("format_version").write_parquet(tmp_path / "0010.parquet")
    choice = {"finish_reason": "stop", "index": 0, "message": assistant("6")}
    one = {"reward": 0.5, "metrics": {"independent_reward": 0}, "messages_and_choices": [user(ASK), choice]}
    one["additional_histories"] = [{"messages_and_choices": [user("Sure?"), choice]}]
    write(tmp_path / "0009.jsonl", [{"trajectories": [one]}])
    table, source = load(tmp_path)
    assert table.select("step", "response", "tools").rows() == [(9, "6\n\n6", None), (10, "5", CALL)]
    assert noted(source, "RULER")


def test_art_exchanges_of_other_apis(tmp_path):
    output = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Small."}]},
        {"type": "function_call", "name": "add", "arguments": '{"a":2,"b":3}'},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "5"}]},
    ]
    blocks = [{"type": "thinking", "thinking": "Small."}, {"type": "text", "text": "5"}]
    apis = {
        "responses": {"request": {"input": ASK}, "response": {"output": output}},
        "messages": {
            "request": {"messages": [user(ASK)]},
            "response": {"type": "message", "content": blocks},
        },
        "completions": {"request": {"prompt": ASK}, "response": {"choices": [{"text": "5"}]}},
    }
    write(
        tmp_path / "0001.jsonl",
        [{"trajectories": [{"exchanges": {api: [one]}} for api, one in apis.items()]}],
    )
    found = load(tmp_path)[0].select(*TEXT).rows()
    assert found == [(ASK, "5", "Small.", CALL), (ASK, "5", "Small.", None), (ASK, "5", None, None)]


def test_tinker_as_really_written():
    table, source = load(WRITTEN / "tinker")
    assert table.select("step", "group", "response", "tools", "reward", "metric:metrics.correct").rows() == [
        (10, 0, "5", 'add({"a": 2, "b": 3})', 1.75, 1.0),
        (10, 0, "6", 'add({"a": 2, "b": 3})', 0.25, 0.0),
    ]
    assert source.format == "tinker-cookbook"


def test_tinker_usually_has_no_text(tmp_path):
    rows = list(map(json.loads, next((WRITTEN / "tinker").rglob("*.jsonl")).read_text().splitlines()))
    for turn in (turn for row in rows for turn in row["steps"]):
        turn["logs"] = {}
    write(tmp_path / "iteration_000010/train_rollout_summaries.jsonl", rows)
    write(tmp_path / "iteration_000010/eval_sums_rollout_summaries.jsonl", rows)
    write(tmp_path / "metrics.jsonl", [{"step": 10, "reward": 0}])
    table, source = load(tmp_path)
    assert table.select("group", "reward", "response").rows() == [(0, 1.75, None), (0, 0.25, None)]
    assert noted(source, "assistant_content")


# Inspect AI


def test_inspect_as_really_written():
    table, source = load(WRITTEN / "inspect")
    expected = [(0, 0, "4", "Adding.\n\n6", CALL, 0.0)] * 2 + [(1, 0, "4", "Adding.\n\n5", CALL, 1.0)] * 2
    assert table.select("step", "group", "task", "response", "tools", "reward").rows() == expected
    assert (source.format, source.metrics) == ("inspect", ["scores.match", "scores.includes"])
    assert load(WRITTEN / "inspect.json")[0].drop("step").equals(table.tail(2).drop("step"))


def sample(value="C", **more):
    return {
        "id": "a",
        "epoch": 1,
        "messages": [user(ASK), assistant("5")],
        "scores": {"s": {"value": value}},
    } | more


def write_eval(path, samples, **spec):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": {"task": "sums"} | spec}))
        archive.writestr("_journal/summaries/1.json", json.dumps(samples))
        for one in samples:
            archive.writestr(f"samples/{one['id']}_epoch_{one['epoch']}.json", json.dumps(one))
    return path


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_inspect_scores_repeated_members_and_unfinished_runs(tmp_path):
    grades = ["C", "P", "I", "N", "yes", "False", "0.25", True, 3, math.nan, "unsure", [1], {"k": "P"}]
    samples = [sample("I"), *(sample(grade, epoch=epoch) for epoch, grade in enumerate(grades, 1))]
    said = [user(ASK), assistant("example") | {"source": "input"}, assistant("attachment://ab12")]
    samples += [sample(id=2, scores=None, messages=said, attachments={"ab12": "long"})]
    samples += [sample(id=3, messages=[user(ASK)], error={"message": "timeout"})]
    table, _ = load(write_eval(tmp_path / "run.eval", samples))
    assert table["reward"].to_list() == [1, 0.5, 0, 0, 1, 0, 0.25, 1, 3, None, None, None, None, None]
    assert table["metric:scores.s.k"].drop_nulls().to_list() == [0.5]  # another score is never the reward
    assert (table["response"][-1], table["group"].max()) == ("long", 1)


def test_inspect_logs_are_ordered_by_checkpoint_and_a_retry_counts_once(tmp_path):
    write_eval(tmp_path / "a.eval", [sample(0)], model="hf/checkpoint-100", created="1", task_id="x")
    write_eval(tmp_path / "b.eval", [sample(1)], model="hf/checkpoint-100", created="2", task_id="x")
    write_eval(tmp_path / "c.eval", [sample(2)], model="hf/checkpoint-20", created="3", task_id="y")
    (tmp_path / "d.eval").write_bytes((tmp_path / "c.eval").read_bytes()[:-30])
    table, source = load(tmp_path)
    assert table.select("step", "reward").rows() == [(20, 2.0), (100, 1.0)]
    assert list(source.skipped.values()) == [1, 1]
    with pytest.raises(InputError, match=r"d\.eval: cannot be read as an Inspect log"):
        load(tmp_path / "d.eval")


def test_an_inspect_member_can_hold_several_zstd_frames(tmp_path):
    document, path = json.dumps(sample()).encode(), write_eval(tmp_path / "run.eval", [])
    with zipfile.ZipFile(path, "a") as archive:
        frames = (pa.compress(part, "zstd", asbytes=True) for part in (document[:20], document[20:]))
        archive.writestr("samples/a_epoch_1.json", b"".join(frames))
    packed = bytearray(path.read_bytes())
    entry = packed.rindex(b"PK\x01\x02")
    for layout, offset, value in (
        ("<H", 10, 93),
        ("<I", 16, zlib.crc32(document)),
        ("<I", 24, len(document)),
    ):
        struct.pack_into(layout, packed, entry + offset, value)
    path.write_bytes(packed)
    assert load(path)[0].select("response", "reward").rows() == [("5", 1.0)]


# W&B tables


def table_file(run, key, count, **columns):
    table = {"columns": list(columns), "data": list(zip(*columns.values(), strict=True))}
    return write(run / f"files/media/table/{key}_{count}_{'0a' * 10}.table.json", [table])


def test_wandb_wide_cumulative_table_as_really_written():
    table, source = load(WRITTEN / "wandb")
    expected = [(step, ASK, *said) for step in (10, 20) for said in (("5", 1.0), ("6", None))]
    assert table.select("step", "prompt", "response", "reward").rows() == expected
    assert source.format == "wandb table"


def test_wandb_completions_are_trls_buffer_and_give_way_to_local_files(tmp_path):
    for count, (step, tag) in enumerate([(5, "train"), (5, "eval"), (20, "train")], 9):
        chats = [json.dumps([assistant(tag)])] * 8
        table_file(tmp_path / "wandb/run-1", "completions", count, **batch(step, completion=chats))
    table_file(tmp_path / "wandb/run-1", "confusion", 3, actual=[1], predicted=[2])
    table, source = load(tmp_path)
    assert table.select("step", "response").rows()[::8] == [(5, "train"), (20, "train")]
    assert source.columns["reward"] == "weighted sum"
    write(tmp_path / "rollouts/1.jsonl", [{"input": "q", "output": "a", "score": 1, "step": 1}])
    assert load(tmp_path)[1].format == "verl"


def test_wandb_says_what_its_tables_lose(tmp_path):
    rows = {"step": ["1"] * 10_000, "prompt": list(map(str, range(10_000))), "completion": ["5"] * 10_000}
    _, source = load(table_file(tmp_path, "completions", 7, **rows, advantage=[0.5] * 10_000))
    assert noted(source, "cuts a table at 10,000 rows") and noted(source, "unique-prompt")


def test_wandb_incremental_tables_with_no_step(tmp_path):
    for count in (9, 10):
        table_file(tmp_path, "samples", count, response=[str(count)], image=[{"_type": "image-file", "n": 5}])
    table_file(tmp_path, "samples", 11, response=["cut"]).write_text('{"columns": ["resp')
    table, source = load(tmp_path)
    assert (table["step"].to_list(), source.metrics) == ([9, 10], [])
    assert noted(source, "W&B's counter") and source.skipped == {"damaged or unfinished files": 1}


def test_openrlhf_tables_and_pickles_point_to_the_exports(tmp_path):
    for n in (1, 2):
        rows = {"global_step": [1, 2][:n], "text": [f"user\n{ASK}\nassistant\n5"] * n, "reward": [1.0] * n}
        table_file(tmp_path / "wandb", "train/generated_samples", n, **rows)
    table, source = load(tmp_path)
    assert table.select("step", "response").rows() == [(1, "5"), (2, "5")]
    assert noted(source, "docs/inputs.md")
    dump = write(tmp_path / "rollout_data/10.pt", [])
    for path in (dump, dump.parent):
        with pytest.raises(InputError, match=r"never opens a pickle.*docs/inputs\.md.*slime"):
            load(path)


# The exports in the docs

TOKENIZER = SimpleNamespace(decode=lambda tokens: bytes(tokens).decode())


def export(heading):
    docs = (Path(__file__).parents[2] / "docs" / "inputs.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(rf"(?s)\n## {heading}\n.*?```python\n(.*?)```", docs)[1], names)
    return names["save"]


def test_the_export_for_slime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loader = SimpleNamespace(from_pretrained=lambda name: TOKENIZER)
    monkeypatch.setitem(sys.modules, "transformers", SimpleNamespace(AutoTokenizer=loader))
    same = {"group_index": 40, "rollout_id": 320, "response": "4no5", "tokens": list(b"q4no5")}
    samples = [
        SimpleNamespace(prompt=[user(ASK)], reward={"acc": 0, "score": 0.5}, loss_mask=[1, 0, 0, 1], **same),
        SimpleNamespace(prompt=[user(ASK)], reward=None, loss_mask=None, **same),
    ]
    assert not export("slime")(10, SimpleNamespace(reward_key="score", hf_checkpoint="toy"), samples, {}, 1.0)
    found = load("rollouts")[0].select("step", "prompt", "response", "reward").rows()
    assert found == [(10, ASK, "4\n\n5", 0.5), (10, ASK, "4no5", None)]


def test_the_export_for_openrlhf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokens, mask = np.array([list(b"qq4no5\0")]), np.array([[0, 1, 0, 0, 1, 0]])  # the mask is one shorter
    one = SimpleNamespace(
        sequences=tokens, action_mask=mask, prompts=["qq"], info={"reward": np.array([0.5])}
    )
    export("OpenRLHF")(TOKENIZER, [one, one], 3)
    assert load("rollouts")[0].select("step", "response", "reward").rows() == [(3, "4\n\n5", 0.5)] * 2


# All of them


@pytest.mark.parametrize(
    ("name", "entry", "more"),
    [
        ("toy.jsonl", lambda step: {"step": step, "data": {"critic/score/mean": step / 4}}, []),
        (
            "history.jsonl",
            lambda step: {"reward": step / 4, "training_step": step, "step": step},
            [{"step": 2}],
        ),
        (
            "logging.jsonl",
            lambda step: {"reward": step / 4, "global_step/max_steps": f"{step}/500"},
            [{"train_runtime": 9.0, "global_step/max_steps": "2/500"}, {"last_model_checkpoint": "c"}],
        ),
    ],
)
def test_the_means_that_verl_art_and_swift_log(tmp_path, name, entry, more):
    table, source = load(write(tmp_path / name, [entry(1), entry(2), *more]))
    assert (table.select("step", "reward").rows(), source.logged_means) == ([(1, 0.25), (2, 0.5)], True)


RECORDS = {
    "step_1/train/all/traces.jsonl": trace(),
    "step_1/train_rollouts.jsonl": flat(),
    "train_data_step1.jsonl": nemo(),
    "rollout/10/1.jsonl": areal(chatml(ASK)),
    "completions.jsonl": batch(1, num_turns=[2] * 8),
}


@pytest.mark.parametrize("name", RECORDS)
def test_records_may_be_gzipped_or_saved_as_an_array(tmp_path, name):
    expected = load(write(tmp_path / "lines" / name, [RECORDS[name]]))[0]
    array = write(tmp_path / "array" / name, [])
    array.write_text(json.dumps([RECORDS[name]], indent=2), encoding="utf-8-sig")
    zipped = write(tmp_path / "zipped" / f"{name}.gz", [])
    zipped.write_bytes(gzip.compress(json.dumps(RECORDS[name]).encode() + b"\r\n"))
    assert load(tmp_path / "array")[0].equals(expected) and load(tmp_path / "zipped")[0].equals(expected)


def written(pattern):
    return list(map(json.loads, next(WRITTEN.glob(pattern)).read_text().splitlines()))


def respelled(value, spell):
    if isinstance(value, dict):
        return {key: respelled(item, spell) for key, item in value.items()}
    if isinstance(value, list):
        return [respelled(item, spell) for item in value]
    return spell(value) if isinstance(value, int | float) else value


@pytest.mark.parametrize("spell", [str, float])
@pytest.mark.parametrize(
    "records",
    [
        [batch(step, num_turns=[1] * 8) for step in (1, 2)],
        [nemo(["Be brief.", "q", "5", "correct"], [0, 0, 1, 0])],
        [{"input_prompt": "q", "output_response": "a", "score": [0, 0.25, 0.5], "env_class": "x"}],
        written("verifiers/traces.jsonl"),
        written("tinker/*/*.jsonl"),
        [{"data": {"critic/score/mean": step / 4}, "step": step} for step in (1, 2)],
    ],
    ids=["ms-swift", "nemo-rl", "skyrl", "verifiers", "tinker", "verl means"],
)
def test_numbers_may_be_saved_as_text_or_floats(tmp_path, records, spell):
    clean, _ = load(write(tmp_path / "clean.jsonl", records))
    saved, _ = load(write(tmp_path / "saved.jsonl", respelled(records, spell)))
    assert saved.rows() == clean.rows() and saved["reward"].null_count() == 0


VALUES = st.recursive(
    st.none() | st.floats() | st.integers(-1, 3) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.sampled_from(["role", "score"]), inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.sampled_from(sorted(RECORDS)), st.data())
def test_a_strange_record_or_a_torn_line_never_stops_the_reading(tmp_path_factory, name, data):
    sound, folder = RECORDS[name], tmp_path_factory.mktemp("run")
    strange = sound | {data.draw(st.sampled_from(sorted(sound))): data.draw(VALUES)}
    if name == "completions.jsonl" and strange["step"] == sound["step"]:
        strange["step"] = ["2"] * 8
    with write(folder / name, [sound, strange]).open("a") as file:
        file.write(json.dumps(sound)[:-9])
    table, source = load(folder)
    assert table["response"][0] in ("5", "train\u2028")
    assert source.skipped["torn last lines"] == 1
