import json
import os
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import gapwatch
from gapwatch import InputError, gates
from gapwatch.cli.main import main

RUN = pl.DataFrame({"loss": np.random.default_rng(0).random(400), "kind": ["a", "b"] * 200})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('metrik = "loss"; max = 1', "Did you mean 'metric'"),
        ('metric = "loss"; maximum = 1', "Did you mean 'max'"),
        ('metric = "los"; max = 1', "Did you mean 'loss'"),
        ('metric = "loss"; max = 1; by = ["kinds"]', "Did you mean 'kind'"),
        ('metric = "loss"; max = 1; where = {kinds = "a"}', "Did you mean 'kind'"),
        ('metric = "loss"; min = 2; max = 1', "is above max"),
        ('metric = "loss"', "no threshold"),
        ('metric = "loss"; max = nan', "finite"),
        ('metric = "loss"; max = "5%"', "not a plain number"),
        ('metric = "loss"; above = 1; max = 5', "Write 5% as 0.05"),
        ('metric = "loss"; max = 1; share = 0.9', "does not apply"),
        ('metric = "loss"; max = 1; steps = [9, 1]', "ends before"),
        ('metric = "loss"; max = 1; by = "loss"', "cannot be sliced by it"),
        ('metric = "kind"; max = 1', "holds text"),
        ('forecast = "loss"; max = 1', "go together"),
        ('audit = "gaps"', "no_gaps"),
        ("max = 1", "measures nothing"),
        ("max = ", "not valid TOML"),
    ],
)
def test_a_bad_gate_is_refused_with_its_cause(judged, keys, cause):
    with pytest.raises(InputError, match=cause):
        judged(RUN, keys)


def test_a_file_without_gates_is_refused(tmp_path):
    (tmp_path / "g.toml").write_text("# nothing\n")
    with pytest.raises(InputError, match="no gates"):
        gates.load(tmp_path / "g.toml")


def test_a_seal_survives_line_endings_but_not_a_change(gate_file):
    path = gate_file('metric = "loss"; max = 1')
    assert gapwatch.gate(RUN, path).seal == "unsealed"
    first = gapwatch.seal(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert gapwatch.seal(path) == first
    gate_file('metric = "loss"; max = 2')
    for refused in (gates.load, gapwatch.seal):
        with pytest.raises(InputError, match="changed since it was sealed"):
            refused(path)
    gapwatch.seal(path, force=True)
    assert "replaced a version" in gapwatch.gate(RUN, path).notes[-1]


def test_a_late_seal_is_told_from_times_or_files(gate_file, tmp_path):
    path, log, now = gate_file('metric = "loss"; max = 1'), tmp_path / "log.csv", datetime.now(UTC)
    gapwatch.seal(path)
    RUN.write_csv(log)
    for hours, state in ((-1, "after_run_began"), (1, "before_run")):
        then = now + timedelta(hours=hours)
        os.utime(log, (then.timestamp(),) * 2)
        assert gapwatch.gate(log, path).seal == state
        assert gapwatch.gate(RUN.with_columns(time=then), path).seal == state


@pytest.mark.parametrize(
    ("band", "code"), [("max = 1", 0), ("max = 0.1", 1), ("maxx = 1", 2), ("max = 0.53", 3)]
)
def test_exit_codes(gate_file, tmp_path, capsys, band, code):
    RUN.write_csv(tmp_path / "log.csv")
    command = ["gate", str(tmp_path / "log.csv"), "--gates", str(gate_file(f'metric = "loss"; {band}'))]
    assert main([*command, "--json"]) == code
    if code != 2:
        assert json.loads(capsys.readouterr().out)["gates"][0]["slices"][1]["where"] == {"kind": "a"}
        assert main(command) == code
        assert "unsealed" in capsys.readouterr().out
