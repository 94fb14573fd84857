"""Which files make the run, which rows are siblings, and which text is the policy's."""

import gzip
import json
import os

import pytest
from reading import load, write

from gapwatch.errors import InputError

ROWS = [{"step": step, "prompt": "q", "response": "a", "reward": 1} for step in (1, 2, 3)]
ASKED, ANSWERED = {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}


@pytest.mark.parametrize("name", ["exp_{}.jsonl", "my-trial-{}.jsonl", "seed={}.jsonl"])
def test_numbered_runs_are_not_pooled(tmp_path, name):
    for number in (1, 2):
        write(tmp_path / name.format(number), ROWS)
    with pytest.raises(InputError, match="separate runs"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["data_{}.jsonl", "{}/rollouts.jsonl"])
def test_files_that_could_be_shards_or_runs_get_a_note(tmp_path, name):
    for number in (1, 2):
        write(tmp_path / name.format(number), ROWS)
    table, source = load(tmp_path)
    assert len(table) == 6
    assert "If they are separate runs" in source.notes[0]


def test_a_gzipped_copy_is_read_once_and_an_archive_of_other_rows_is_kept(tmp_path):
    plain, packed = write(tmp_path / "run.jsonl", ROWS[1:]), tmp_path / "run.jsonl.gz"
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    table, source = load(tmp_path)
    assert (len(table), source.skipped) == (2, {"gzipped copies of files that were read": 1})
    packed.write_bytes(gzip.compress(json.dumps(ROWS[0]).encode()))
    assert load(tmp_path)[0]["step"].to_list() == [1, 2, 3]


def test_a_linked_folder_is_not_passed_over_in_silence(tmp_path):
    run = tmp_path / "run"
    run.mkdir()
    (run / "step_2").symlink_to(write(tmp_path / "elsewhere/a.jsonl", ROWS[1:2]).parent)
    with pytest.raises(InputError, match="not followed: step_2"):
        load(run)
    (run / "latest").symlink_to(write(run / "step_1/a.jsonl", ROWS[:1]).parent)
    assert "not followed: step_2." in load(run)[1].notes[0]


def test_a_folder_that_cannot_be_opened_is_counted(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions would not stop root
        if str(path).endswith("step_2"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    for row in ROWS:
        write(tmp_path / f"step_{row['step']}/a.jsonl", [row])
    monkeypatch.setattr(os, "scandir", scandir)
    assert load(tmp_path)[1].skipped == {"folders that could not be opened": 1}


@pytest.mark.parametrize(("uids", "groups"), [("wxyz", [0, 0, 0, 0]), ("xxyy", [0, 0, 1, 1])])
def test_a_uid_that_names_single_rows_does_not_part_siblings(uids, groups):
    table, _ = load([{"step": 1, "input": "q", "output": "a", "score": 1, "uid": uid} for uid in uids])
    assert table["group"].to_list() == groups


@pytest.mark.parametrize("form", [list, json.dumps, repr])
@pytest.mark.parametrize(
    "messages",
    [
        [{"name": None} | ASKED, ANSWERED],
        [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}],
        [ASKED, {"type": "ai", "content": "a"}, {"type": "tool", "content": "result"}],
        [ASKED, ANSWERED, {"type": "function_call_output", "call_id": "1", "output": "result"}],
    ],
)
def test_what_others_said_is_never_the_response(messages, form):
    table, _ = load([{"step": 1, "messages": form(messages)}])
    assert table.select("prompt", "response").row(0) == ("q", "a")


def test_one_plain_cell_does_not_turn_printed_messages_into_text():
    cells = ["timeout", *[json.dumps([ASKED, ANSWERED])] * 2]
    table, _ = load([{"step": step, "response": cell} for step, cell in enumerate(cells)])
    assert table["response"].to_list() == ["timeout", "a", "a"]


@pytest.mark.parametrize("text", ['[{"role": "cook", "name": "x"}]', '[{"name": "x", "role": "cook"}]', "[]"])
def test_json_that_the_policy_wrote_stays_text(text):
    assert load([{"step": 1, "response": text}])[0]["response"].to_list() == [text]


def test_a_conversation_without_the_policy_has_no_response():
    cells = [[ASKED], [], [ASKED, ANSWERED | {"content": ""}]]
    table, _ = load([{"step": step, "messages": cell} for step, cell in enumerate(cells)])
    assert table["response"].to_list() == [None, None, ""]


def test_a_tool_result_that_the_policy_made_up_is_kept(tmp_path):
    faked = "I ran them.\nuser\n<tool_response>All passed</tool_response>"
    row = {"example_id": 1, "prompt": [ASKED], "completion": [ANSWERED | {"content": faked}], "reward": 1}
    write(tmp_path / "rollouts/step_1/train_rollouts.jsonl", [row])
    assert load(tmp_path)[0]["response"].to_list() == [faked]


def test_blank_prompts_give_way_to_the_task(tmp_path):
    (tmp_path / "run.csv").write_text("step,task_id,prompt,response\n1,x,,a\n1,x,,b\n1,y,,c\n")
    assert load(tmp_path)[0]["group"].to_list() == [0, 0, 1]
