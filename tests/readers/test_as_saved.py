"""Files as people, Windows and spreadsheets save them. Every reader gives the clean result, or the cause."""

import csv
import gzip
import io
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import load

from gapwatch import gates, toml_files
from gapwatch.autoscale import recordings
from gapwatch.autoscale.cluster import load_cluster, read_settings
from gapwatch.autoscale.kube.settings import Settings
from gapwatch.autoscale.learning.plan import Plan
from gapwatch.errors import InputError
from gapwatch.tasks import read_tasks
from gapwatch.verifiers.labels import LabelVerifier
from gapwatch.viewer.labels import LabelFile


def run(path):
    table, source = load(path)
    return table.rows(), source.skipped


READERS = {
    "run": (
        run,
        [["step", "task_id", "prompt", "response", "reward", "passed"]]
        + [[1 + i // 2, 7 + i, "café?", f'Yes, "{i}".', i / 4, i < 2] for i in range(4)],
    ),
    "tasks": (
        lambda path: [replace(task, file="") for task in read_tasks(path)],
        [["task_id", "entry_point", "test", "tolerance"]]
        + [[7 + i, "f", f'assert f("é", 1) == {i}', 0.5] for i in range(3)],
    ),
    "labels": (
        lambda path: LabelVerifier(path).labels,
        [["id", "label", "note"], [7, True, "café, sûr"], [8, False, "no"]],
    ),
    "traffic": (
        lambda path: [(one.start, one.values.tolist()) for one in recordings.read(path).values()],
        [["timestamp", "requests"]] + [[f"2026-03-14 10:0{i}:00", 1200.5 + i % 2] for i in range(4)],
    ),
}


def table(rows, cell=lambda value: value, **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | options).writerows(map(cell, row) for row in rows)
    return text.getvalue()


def german(value):
    if isinstance(value, float):
        return f"{value:,}".translate(str.maketrans(",.", ".,"))
    return ("FALSCH", "WAHR")[value] if isinstance(value, bool) else value


def typed(rows):
    return "".join(", ".join(table([[cell]]).strip() for cell in row) + "\n" for row in rows)


def lines(rows, cell=lambda value: value):
    return "".join(json.dumps(dict(zip(rows[0], map(cell, row), strict=True))) + "\n" for row in rows[1:])


SAVES = {
    "windows.tsv": lambda rows: table(rows, delimiter="\t", lineterminator="\r\n").encode("utf-8-sig"),
    "marked.csv.gz": lambda rows: gzip.compress(table(rows).encode("utf-8-sig")),
    "old mac.csv": lambda rows: table(rows, lineterminator="\r"),
    "doubled returns.csv": lambda rows: table(rows, lineterminator="\r\r\n"),
    "german.csv": lambda rows: "\ufeffsep=;\n" + table(rows, german, delimiter=";"),
    "german with commas.csv": lambda rows: table(rows, german),
    "trailing commas.csv": lambda rows: table([rows[0], *([*row, "", ""] for row in rows[1:])]),
    "typed.csv": typed,
    "joined.csv": lambda rows: table(rows[:2]) + "\ufeff" + table([rows[0], *rows[2:]]),
    "titles.csv": lambda rows: table([["Exported by", "me"], [], *rows, [], [""] * 2]),
    "comma in title.csv": lambda rows: "Monday, first try\n" + table(rows, delimiter=";"),
    "two headers.csv": lambda rows: table([[f"Group {name[0]}" for name in rows[0]], *rows]),
    "styled.csv": lambda rows: table([[f" {n.replace('_', ' ').title()} " for n in rows[0]], *rows[1:]]),
    "floats.csv": lambda rows: table(rows, lambda v: float(v) if type(v) is int else v),
    "kept as text.csv": lambda rows: table(rows, lambda v: f'="{v}"' if type(v) is int else v),
    "fenced.csv": lambda rows: f"```csv\n{table(rows)}```\n",
    "powershell.jsonl": lambda rows: lines(rows).replace("\n", "\r\n").encode("utf-8-sig"),
    "text.jsonl": lambda rows: lines(rows, str),
    "edited.jsonl": lambda rows: "```json\n// mine\n" + lines(rows).replace("}\n", ",},\n") + "```",
    "edited.json": lambda rows: "// mine\n[\n" + lines(rows).replace("\n", ",\n") + "]",
}


def save(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", SAVES)
def test_every_reader_gives_the_clean_files_result(tmp_path, reader, name):
    read, rows = READERS[reader]
    clean = read(save(tmp_path / "clean.csv", table(rows)))
    assert clean and read(save(tmp_path / name, SAVES[name](rows))) == clean


@pytest.mark.parametrize("reader", [*READERS, "gates"])
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "trainer_state.json"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_is_refused_with_the_remedy(tmp_path, reader, name, encoding):
    read, _ = (READERS | SETTINGS)[reader]
    with pytest.raises(InputError, match=rf"{name}.*Save it as UTF-8"):
        read(save(tmp_path / name, '\ufeff{"step": 1}\n'.encode(encoding)))


@pytest.mark.parametrize("name", ["1.jsonl", "run.csv", "metrics.jsonl", "trainer_state.json"])
def test_utf_16_in_a_folder_is_refused_with_the_remedy(tmp_path, name):
    save(tmp_path / name, lines(READERS["run"][1]).encode("utf-16"))
    with pytest.raises(InputError, match=rf"{name}.*Save it as UTF-8"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("cell", "value"),
    [("(0.5)", -0.5), ("0.5-", -0.5), ("１２", 12), ("12.5%", 0.125), ("'0.5", 0.5), ("1'200", 1200)],
)
def test_numbers_as_spreadsheets_show_them(cell, value):
    assert load([{"step": 1, "reward": "1"}, {"step": 2, "reward": cell}])[0]["reward"][1] == value


@pytest.mark.parametrize(
    ("name", "cells"), [("date", ["46085.5", "46086.5"]), ("time", ["04.03.2026 12:00", "05.03.2026 12:00"])]
)
def test_serial_and_dotted_dates(name, cells):
    times = load([{name: cell, "reward": 1} for cell in cells])[0]["time"]
    assert times.dt.strftime("%F %R").to_list() == ["2026-03-04 12:00", "2026-03-05 12:00"]


def test_traffic_with_serial_times_and_domains_in_any_case(tmp_path):
    rows = [[46085 + i / 1440, name, i] for i, name in enumerate(["pay", "PAY", "pay", "Pay "])]
    path = save(tmp_path / "t.csv", table([["timestamp", "domain", "requests"], *rows]))
    assert recordings.read(path, ["pay"])["pay"].values.tolist() == [0, 1, 2, 3]


def test_a_task_is_found_when_its_id_lost_its_zeros(tmp_path):
    tasks = read_tasks(save(tmp_path / "t.csv", "taskId,test\n7,assert a\n8,assert b\n08,assert c\n"))
    assert [tasks.find(id_, None).tests for id_ in ("007", "8", "08")] == ["assert a", "assert b", "assert c"]


@pytest.mark.parametrize(
    ("reader", "content", "cause"),
    [
        ("traffic", "time;n\n2026-03-14 10:00;1.200\n2026-03-14 10:01;980\n", "1.200 in 'n' is ambiguous"),
        ("tasks", "id,test\n1,\"assert f() == 'é'\"\n".encode("cp1252"), "Save the file as UTF-8"),
        ("tasks", "id,test\n1.23457E+17,assert f()\n", "rounded ids.*as text"),
        ("labels", "id,label\n1.23457E+17,pass\n", "rounded ids.*as text"),
        ("labels", "id,label\n,pass\n", "no id"),
        ("run", b"PK\x03\x04\x14\x00", "workbook.*CSV UTF-8"),
        ("run", "step,reward\n1,2\n2,0,5\n", "starts '2' has more cells"),
    ],
)
def test_what_cannot_be_known_is_refused_with_file_and_cause(tmp_path, reader, content, cause):
    with pytest.raises(InputError, match=rf"mine\.csv.*{cause}"):
        READERS[reader][0](save(tmp_path / "mine.csv", content))


def test_a_run_says_what_a_spreadsheet_has_lost(tmp_path):
    content = "step,task_id,response,timestamp\n1,1.23457E+17,café,46085.5\n".encode("cp1252")
    notes = " ".join(load(save(tmp_path / "run.csv", content))[1].notes)
    assert "not in UTF-8" in notes and "rounded ids" in notes and "spreadsheet's days" in notes


def test_the_viewer_changes_the_row_that_verify_reads(tmp_path):
    path = save(tmp_path / "l.csv", "Rollout ID\tLabel\r\n7.0\tPass.\r\n".encode("utf-8-sig"))
    LabelFile(path).change("7", "fail", None)
    assert {id_: str(check.verdict) for id_, check in LabelVerifier(path).labels.items()} == {"7": "fail"}


SETTINGS = {
    "gates": (
        lambda path: gates.load(path).gates,
        '[[gate]]\nname = "it’s # low"\nmetric = "loss"\nmax = 0.5\nlast_steps = 20\nby = ["kind"]\n',
    ),
    "cluster": (
        load_cluster,
        '[nodes]\ncores = 15.5\nmost = 200\n[hpa]\nbehavior = true\n[[domain]]\nname = "pay"\ntier = "P0"\n'
        'weight = 1\nfloor = 0.08\nslo_ms = 250\ntraffic = "retail"\n',
    ),
    "plan": (
        lambda path: read_settings(path, Plan, Plan()),
        'top = 4\n[forecaster]\nmodel = "smoothing"\n[joint]\nsoldier_updates = 2\n',
    ),
    "live": (
        lambda path: read_settings(path, Settings),
        'tick_s = 2.5\n[[event]]\ndomain = "pay"\nfactor = 2\n'
        "start = 2027-11-26T09:00:00Z\nend = 2027-11-26T12:00:00Z\n",
    ),
}
TYPINGS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "pasted": lambda text: "```toml\n" + text.replace(" = ", "\xa0=\xa0") + "```\n",
    "smart quotes": lambda text: re.sub(r'"(.*?)"', r"“\1”", text),
    "no quotes": lambda text: re.sub(r'= "(\w+)"', r"= \1", text).replace("true", "yes"),
    "all quoted": lambda text: re.sub(r"= ([\dt].*)", r'= "\1"', text),
    "decimal commas": lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text),
    "trailing commas": lambda text: re.sub(r"(?m)(= [^:\n]*)$", r"\1,", text),
    "keys": lambda text: re.sub(r"(?m)^\[*\w+", lambda key: key[0].title().replace("_", "-"), text),
    "keywords": lambda text: re.sub("retail|smoothing|true|P0", lambda word: word[0].swapcase(), text),
}


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.parametrize("typing", TYPINGS)
def test_every_toml_file_gives_the_clean_files_result(tmp_path, kind, typing):
    read, text = SETTINGS[kind]
    assert read(save(tmp_path / "a.toml", TYPINGS[typing](text))) == read(save(tmp_path / "b.toml", text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("yield_s = 1,200", "thousands separator"),
        ("tick_s = 5\nTick-S = 6", "given twice"),
        ('[prometheus]\nca_file = "C:\\Users\\ca.pem"', "line 2.*single quotes"),
        ("[[event]]\nstart = 2027-11-26 09:00:00", "with its zone"),
    ],
)
def test_an_unclear_setting_is_refused_with_the_remedy(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"live\.toml.*{cause}"):
        read_settings(save(tmp_path / "live.toml", text), Settings)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("a=,#'\"“”‘’\\\xa0\n`[]", max_size=12))
def test_mending_a_toml_file_never_changes_its_strings(tmp_path_factory, text):
    path = Path(tmp_path_factory.getbasetemp(), "mended.toml")
    save(path, f"a = {json.dumps(text, ensure_ascii=False)}\nb = True\n")
    assert toml_files.read(path)[1] == {"a": text, "b": True}
