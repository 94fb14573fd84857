import gzip
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import load, write

from gapwatch.errors import InputError

SENTIMENT = Path(__file__).parents[1] / "data" / "trl-sentiment"
ROWS = [
    {"step": step, "prompt": f"q{i % 2}", "response": f'a, "{i}"\n\u2028你', "reward": i / 2, "topic": "sums"}
    for step in (1, 2, 10)
    for i in range(4)
]


def test_groups_are_gathered_and_positions_kept():
    table, source = load(ROWS)
    assert table.head(4).select("position", "group").rows() == [(0, 0), (2, 0), (1, 1), (3, 1)]
    assert source.slices == ["topic"]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv", "tsv"])
def test_every_file_kind_gives_the_same_rows(tmp_path, kind, zipped):
    frame, path = pl.DataFrame(ROWS).rename(str.upper), tmp_path / f"run[1].{kind}"
    if kind in ("csv", "tsv"):
        frame.write_csv(path, separator="," if kind == "csv" else "\t")
    else:
        (frame.write_parquet if kind == "parquet" else frame.write_ndjson)(path)
    if zipped:
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path = Path(f"{path}.gz")
    assert load(path)[0].rename(str.lower).equals(load(ROWS)[0])


@pytest.mark.parametrize("make", [pl.DataFrame, pd.DataFrame, pa.Table.from_pylist])
def test_tables_in_memory(make):
    assert load(make(ROWS))[0].equals(load(ROWS)[0])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 6), st.sampled_from("abc")), min_size=1), st.integers(1, 900))
def test_any_order_and_batch_size_give_the_same_run(pairs, batch_bytes):
    rows = [{"step": s, "prompt": p, "response": f"r{i}"} for i, (s, p) in enumerate(pairs)]
    expected = []
    for step in sorted({s for s, _ in pairs}):
        mine = [row for row in rows if row["step"] == step]
        for group, prompt in enumerate(dict.fromkeys(row["prompt"] for row in mine)):
            expected += [(step, i, group, r["response"]) for i, r in enumerate(mine) if r["prompt"] == prompt]
    table, _ = load(rows, batch_bytes=batch_bytes)
    assert table.select("step", "position", "group", "response").rows() == expected


def test_only_the_policys_turns_are_the_response(tmp_path):
    call = {"type": "function", "function": {"name": "add", "arguments": '{"a": 2}'}}
    chat = [
        {"role": "user", "content": [{"type": "text", "text": "2+3?"}, {"type": "image"}]},
        {"role": "assistant", "content": "", "reasoning_content": "hm", "tool_calls": [call]},
        {"role": "tool", "content": "five"},
        {"role": "assistant", "content": "5"},
    ]
    pd.DataFrame([{"step": 1, "messages": chat}]).to_csv(tmp_path / "run.csv")
    for data in (write(tmp_path / "run.jsonl", [{"step": 1, "messages": chat}]), tmp_path / "run.csv"):
        found = load(data)[0].select("prompt", "response", "reasoning", "tools").rows()
        assert found == [("2+3?", "5", "hm", 'add({"a":2})')]


@pytest.mark.parametrize(("role", "response"), [(" Assistant.", "5"), ("assistant:", "5"), ("solver", None)])
def test_a_turn_counts_or_its_role_is_named(role, response):
    chat = [{"role": "user", "content": "2+3?"}, {"role": role, "content": "5"}]
    table, source = load([{"step": 1, "messages": chat}])
    assert table["response"].to_list() == [response]
    assert sum("Messages from" in note and role in note for note in source.notes) == (not response)


def test_an_accent_in_one_character_or_two_makes_one_slice():
    rows = [row | {"topic": ("caf\u00e9", "cafe\u0301")[i % 2]} for i, row in enumerate(ROWS)]
    assert load(rows)[0]["slice:topic"].unique().to_list() == ["caf\u00e9"]


def test_a_table_of_numbers_takes_row_order_and_survives_a_stray_word():
    table, source = load([{"idx": i, "loss": value, "ok": True} for i, value in enumerate([1, "oops", 2.5])])
    assert table.select("step", "group", "metric:loss").rows() == [(0, 0, 1.0), (1, 0, None), (2, 0, 2.5)]
    assert (source.metrics, source.slices, sum(source.skipped.values())) == (["loss", "ok"], [], 1)


def test_rough_jsonl(tmp_path):
    lines = [
        rb'{"step":1,"prompt":"q","response":"\ud83d","reward":NaN}',
        b'{"step":1,"prompt":"q","response":"' + b"x" * 10**7 + b'","reward":-Infinity}',
        b"",
        b'{"step":2,"prompt":"q","response":"c","reward":0}',
        b'{"step":2,"prom',
    ]
    (tmp_path / "run.jsonl").write_bytes(b"\n".join(lines))
    table, source = load(tmp_path / "run.jsonl")
    assert table["reward"].to_list() == [None, None, 0.0]
    assert table["response"].to_list() == ["\ufffd", "x" * 10**7, "c"]
    assert source.skipped["torn last lines"] == 1
    assert sum(source.skipped.values()) == 3


@pytest.mark.parametrize(
    ("text", "torn"),
    [
        ("\ufeffMy run\r\n\r\nStep;Response;Reward\r\n1;a;0,5\r\n;;\r\n\r\n2;b;1\r\n", 0),
        ('step,response,reward\n1,a,0.5\n2,b,1\n3,"cut\nshort', 1),
        ("step,response,reward\n1,a,0.5\n2,b,1\n3,cu", 1),
        ("step,response,reward\n1,a,0.5\n2,b,1", 0),
    ],
)
def test_rough_csv(tmp_path, text, torn):
    (tmp_path / "run.csv").write_bytes(text.encode())
    table, source = load(tmp_path / "run.csv")
    assert table.select("step", "response", "reward").rows() == [(1, "a", 0.5), (2, "b", 1.0)]
    assert sum(source.skipped.values()) == torn


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.parquet", b"PAR1" + b"x" * 99, "no footer"),
        ("run.pkl", b"x", "pickle"),
        ("run.jsonl", b"", "no rows"),
        ("run.jsonl", b"hello\n", "not JSON"),
        ("run.jsonl.gz", b"hello\n", "gzip"),
        ("run.jsonl", b'{"prompt":"q","response":"a"}', "--column step=NAME"),
        ("run.jsonl", b'{"step":1,"prompt":"q","said":"a"}', "--column response=NAME"),
        ("run.csv", b"step,reward\n1,2\n1,2\n1,2,3\n", "more cells"),
    ],
)
def test_unusable_files_are_named_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(tmp_path / name)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no logs"):
        load(tmp_path)


def test_chosen_columns():
    assert load(ROWS, {"group": "Topic"})[0]["group"].max() == 0
    for columns in ({"rewrad": "reward"}, {"outcome": "rewad"}):
        with pytest.raises(InputError, match="Did you mean 'reward'"):
            load(ROWS, columns)


def test_steps_come_from_names_and_unrelated_files_are_left_out(tmp_path):
    for step in (10, 2):
        write(tmp_path / f"step_{step}.jsonl", [{"prompt": "q", "response": "a", "reward": step}])
    write(tmp_path / "tasks.jsonl", [{"task_id": "t", "prompt": "q", "code": "pass"}])
    write(tmp_path / "audit" / "rows.jsonl", ROWS)
    write(tmp_path / "audit" / "audit.json", [{}])
    write(tmp_path / "val" / "2.jsonl", ROWS)
    assert load(tmp_path)[0].select("step", "reward").rows() == [(2, 2.0), (10, 10.0)]


def test_shards_are_pooled_but_separate_runs_are_not(tmp_path):
    for name in ("shards/rank0", "shards/rank1", "runs/seed_1", "runs/seed_2"):
        write(tmp_path / f"{name}.jsonl", ROWS)
    assert load(tmp_path / "shards")[0]["step"].to_list() == [1] * 8 + [2] * 8 + [10] * 8
    with pytest.raises(InputError, match="separate runs"):
        load(tmp_path / "runs")


def test_verl(tmp_path):
    for step in (2, 10):
        row = {
            "input": "q",
            "output": "a",
            "gts": "5",
            "score": 1,
            "reward": 0.5,
            "step": step,
            "acc": "True",
        }
        filler = row | {"uid": "pad1_0_0", "output": ""}
        write(tmp_path / f"{step}.jsonl", [*(row | {"uid": u} for u in ("a_0_0", "b_0_0", "a_1_0")), filler])
    table, source = load(tmp_path)
    assert table.select("step", "group", "reward", "metric:acc").rows() == [
        (step, group, 0.5, 1.0) for step in (2, 10) for group in (0, 0, 1)
    ]
    assert (source.format, sum(source.skipped.values())) == ("verl", 2)


@pytest.mark.parametrize(("times", "last"), [([0, 500, 510, 30, 40], 3), ([3, 4, 5, 1, 2], 5)])
def test_a_resume_drops_the_abandoned_attempt_and_a_copy_does_not(tmp_path, times, last):
    for step, time in enumerate(times, 1):
        path = write(tmp_path / f"{step}.jsonl", [{"input": "q", "output": "a", "score": 1, "step": step}])
        os.utime(path, (time, time))
    assert load(tmp_path)[0]["step"].max() == last


def write_trl(folder, weights=(2.0, -0.25), scale=True, completions=None):
    rng = np.random.default_rng(0)
    (folder / "completions").mkdir()
    for step in range(1, 7):
        parts = rng.normal(size=(4, 4, 2)).astype(np.float32)
        parts[0, 0, 1] = np.nan
        total = np.nansum(parts * np.float32(weights), axis=2) if weights else rng.normal(size=(4, 4))
        advantage = total - total.mean(axis=1, keepdims=True)
        advantage /= total.std(axis=1, ddof=1, keepdims=True) + 1e-4 if scale else 1
        table = {
            "step": [step] * 16,
            "prompt": ["q"] * 16,
            "completion": (completions or {}).get(step, ["5"] * 16),
            "reward": parts[..., 0].ravel(),
            "correct": parts[..., 1].ravel(),
            "advantage": advantage.ravel(),
        }
        pq.write_table(pa.table(table), folder / "completions" / f"completions_{step:05}.parquet")


def test_trl_as_really_written():
    table, source = load(SENTIMENT)
    assert table["reward"].equals(table["metric:sentiment"])
    assert (table.height, table["group"].max()) == (130 * 32, 7)
    assert "sentiment 1, distinct_words 0" in source.notes[0]


@pytest.mark.parametrize("scale", [True, False])
def test_trl_weights_are_recovered(tmp_path, scale):
    write_trl(tmp_path, scale=scale)
    table, _ = load(tmp_path)
    expected = 2 * table["metric:logged_reward"] - 0.25 * table["metric:correct"].fill_null(0)
    assert table["reward"].to_list() == pytest.approx(expected.to_list())


def test_trl_falls_back_on_advantages(tmp_path):
    write_trl(tmp_path, weights=None)
    _, source = load(tmp_path)
    assert source.columns["reward"] == "advantage"
    assert any("advantages stand in" in note for note in source.notes)


def test_trl_schemas_may_differ_between_files(tmp_path):
    as_json = pa.array(
        ['{"role":"tool","content":"x"}', '{"role":"assistant","content":"5"}'] * 16, pa.json_()
    )
    content = pa.array(["5", '"5"'] * 8, pa.json_())
    mixed = pa.StructArray.from_arrays([pa.array(["assistant"] * 16), content], ["role", "content"])
    completions = {
        2: [[{"role": "assistant", "content": "5"}]] * 16,
        3: pa.ListArray.from_arrays(list(range(0, 33, 2)), as_json),
        4: pa.ListArray.from_arrays(list(range(17)), mixed),
    }
    write_trl(tmp_path, completions=completions)
    assert load(tmp_path)[0]["response"].to_list() == ["5"] * 96


def test_trl_repeats_evaluations_and_unfinished_files_are_counted(tmp_path):
    write_trl(tmp_path)
    file = lambda step: tmp_path / "completions" / f"completions_{step:05}.parquet"  # noqa: E731
    pl.read_parquet(file(1)).with_columns(step=pl.lit(2, pl.Int64)).write_parquet(file(2))
    file(6).write_bytes(file(6).read_bytes()[:-20])
    state = {"global_step": 6, "log_history": [{"step": 4, "eval_loss": 1}]}
    write(tmp_path / "checkpoint-6" / "trainer_state.json", [state])
    table, source = load(tmp_path)
    assert table["step"].unique().to_list() == [1, 3, 5]
    assert sorted(source.skipped.values()) == [1, 16, 16]


def test_thousands_separators_are_read_or_refused(tmp_path):
    path = tmp_path / "run.csv"
    for text in ('step,n\n1,"1,200"\n', "step\tn\n1\t1,200\n", "step;n\n1;1 200\n"):
        path.write_text(text)
        assert load(path)[0]["metric:n"].to_list() == [1200.0]
    path.write_text("step;reward;n\n1;0,5;1.200\n")
    with pytest.raises(InputError, match="ambiguous"):
        load(path)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_gives_the_same_rows_as_lines(tmp_path, indent):
    path = tmp_path / "run.json"
    path.write_text(json.dumps([*ROWS, 7], indent=indent))
    table, source = load(path)
    assert table.equals(load(ROWS)[0])
    assert source.skipped == {"items that are not JSON objects": 1}
    path.write_text(json.dumps(ROWS, indent=indent)[:-9])
    with pytest.raises(InputError, match=r"run\.json: not valid JSON"):
        load(path)


def attempts(path, *spans, size=2):
    rows = [
        {"step": step, "prompt": "q", "response": str(attempt)}
        for attempt, span in enumerate(spans)
        for step in span
        for _ in range(size)
    ]
    return write(path / "run.json", rows)


@pytest.mark.parametrize("as_array", [False, True])  # an array of this size comes in several frames
def test_a_resume_appended_to_one_file_replaces_the_steps_it_repeats(tmp_path, as_array):
    path = attempts(tmp_path, range(1, 8), range(5, 7), range(3, 10), size=512)
    if as_array:
        path.write_text(f"[{','.join(path.read_text().splitlines())}]")
    table, source = load(path)
    assert table["step"].to_list() == [step for step in range(1, 10) for _ in range(512)]
    assert "".join(table["response"][::512]) == "002222222"
    assert source.skipped == {"rows left from before a resume": 7 * 512}


@pytest.mark.parametrize(
    "spans",
    [
        [range(1, 5), range(1, 5), range(5, 9), range(5, 10)],  # two workers take turns
        [range(1, 9), range(5, 9)],  # a second environment joins late
        [range(1, 9), [4], range(9, 12)],  # a straggler
    ],
)
def test_other_disorder_loses_no_rows(tmp_path, spans):
    table, source = load(attempts(tmp_path, *spans))
    assert (table.height, source.skipped) == (2 * sum(map(len, spans)), {})


def test_a_stand_in_for_infinity_is_missing():
    rewards = [*np.nan_to_num([np.inf, -np.inf]).tolist(), 1e30]
    table, source = load([{"step": 1, "prompt": "q", "response": "a", "reward": r} for r in rewards])
    assert table["reward"].to_list() == [None, None, 1e30]
    assert list(source.skipped.values()) == [2]


def test_a_column_name_is_never_a_pattern():
    table, _ = load([row | {"^a.*$": 0.5, "^b$": "x"} for row in ROWS])
    assert (table["metric:^a.*$"][0], table["slice:^b$"][0]) == (0.5, "x")


@pytest.mark.parametrize("separator", [";", "\t", ","])
@pytest.mark.parametrize("rare", ["0,5", "-1,25e-1", ",5"])
def test_one_decimal_comma_in_a_column_is_enough(tmp_path, separator, rare):
    rewards = ["1", "0", "n/a"] * 5 + [rare]
    table = {"step": range(16), "response": "1,5", "reward": rewards, "cost": ["2"] * 15 + ["1,250"]}
    pd.DataFrame(table).to_csv(tmp_path / "run.csv", sep=separator, index=False)
    found = load(tmp_path / "run.csv")[0].select("response", "reward", "metric:cost").row(-1)
    assert found == ("1,5", float(rare.replace(",", ".")), 1.25)


def test_a_list_beside_decimal_points_is_no_number(tmp_path):
    (tmp_path / "run.csv").write_text('step,reward,gpus\n1,0.5,"0,1"\n')
    assert load(tmp_path / "run.csv")[0]["slice:gpus"].to_list() == ["0,1"]
