"""A gate never passes on the strength of the part of a run that happened to be readable."""

import json

import numpy as np
import polars as pl
import pytest
from planted import planted_run

import gapwatch

STEP = np.arange(1000)
LOG = pl.DataFrame({"step": STEP, "x": np.random.default_rng(0).normal(1, 0.01, 1000)})
MEAN, BRIEF = 'metric = "x"; max = 2', 'metric = "x"; max = 2; longest_steps = 30'


@pytest.mark.parametrize("spoiled", ['{"step": 5, "x', '{"step": null, "x": 99}'])
@pytest.mark.parametrize(("every", "verdict"), [(5, "unknown"), (500, "pass")])
def test_unreadable_lines_are_missing_data(gate_file, tmp_path, spoiled, every, verdict):
    lines = [spoiled if row["step"] % every == 3 else json.dumps(row) for row in LOG.to_dicts()]
    (path := tmp_path / "log.jsonl").write_text("\n".join(lines) + "\n")
    ruling = gapwatch.gate(path, gate_file(MEAN))
    assert ruling.verdict == verdict and ruling.notes[-1].endswith(f": {1000 // every}.")
    assert gapwatch.gate(path, gate_file(f"{MEAN}; max_missing = 0.3")).verdict == "pass"


def test_a_damaged_file_never_passes_and_excuses_no_failure(judged, tmp_path):
    (run := tmp_path / "run").mkdir()
    for number, part in enumerate(LOG.iter_slices(250)):
        part.write_parquet(run / f"part{number}.parquet")
    assert judged(run, MEAN).verdict == "pass"
    (run / "part2.parquet").write_bytes(b"PAR1")
    assert "could not be read" in judged(run, MEAN).reason
    assert judged(run, 'metric = "x"; max = 0.5').verdict == "fail"


@pytest.mark.parametrize("keys", [MEAN, BRIEF])
@pytest.mark.parametrize("hole", [(120, 950), (50, 850), (300, 700)])
def test_a_step_range_that_falls_in_a_hole_is_not_covered(judged, keys, hole):
    keys += "; steps = [100, 900]"
    assert judged(LOG.gather_every(10), keys).verdict == "pass"
    found = judged(LOG.filter(~pl.col("step").is_between(*hole)), keys)
    assert found.verdict == "unknown" and "no rows between" in found.reason


@pytest.mark.parametrize(("start", "verdict"), [(0, "pass"), (800, "unknown")])
def test_a_sparse_column_that_starts_late_could_hide_a_long_stay(judged, start, verdict):
    logged = (pl.col("step") >= start) & (pl.col("step") % 10 == 9)
    assert judged(LOG.with_columns(y="x", x=pl.when(logged).then("x")), BRIEF).verdict == verdict


@pytest.mark.parametrize(("rows", "verdict"), [(990, "pass"), (200, "unknown")])
def test_a_series_that_stops_could_hide_a_long_stay(judged, rows, verdict):
    log = pl.concat([LOG.with_columns(domain=pl.lit("a")), LOG.head(rows).with_columns(domain=pl.lit("b"))])
    assert judged(log, BRIEF).verdict == verdict


def test_proved_false_passes_fail_a_gate_without_a_random_sample(judged, tmp_path):
    run = planted_run(steps=10).with_row_index("id").with_columns(passed=pl.col("id") < 20)
    gapwatch.scan(run, audit := tmp_path / "audit")
    (labels := tmp_path / "labels.csv").write_text("id,label\n" + "".join(f"{n},fail\n" for n in range(10)))
    assert gapwatch.verify(audit, labels=labels).rate.estimate is None
    assert judged(audit, 'audit = "false_pass_rate"; max = 0.1').verdict == "fail"
    assert judged(audit, 'audit = "false_pass_rate"; max = 0.9').verdict == "unknown"
