import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from gapwatch.readers import read

SCRIPT = Path(__file__).parents[1] / "examples" / "train_grpo.py"


@pytest.mark.skipif(
    importlib.util.find_spec("trl") is None and not os.environ.get("CI"),
    reason="TRL is not installed: pip install -e '.[trl]'",
)
def test_what_trl_writes_is_read_without_flags(tmp_path):
    subprocess.run([sys.executable, SCRIPT, tmp_path, "--steps", "2"], cwd=tmp_path, check=True)
    logged = pl.read_parquet(tmp_path / "completions" / "*.parquet")

    rows = pl.concat(read(tmp_path).batches, how="diagonal").sort("step", "position")

    assert rows["step"].to_list() == [1] * 32 + [2] * 32
    assert rows.group_by("step", "group").len()["len"].to_list() == [4] * 16
    assert rows["prompt"].to_list() == logged["prompt"].to_list()
    assert rows["response"].to_list() == logged["completion"].to_list()
    assert logged["praise"].max() > 0, "some completion must earn a reward, or the next line proves nothing"
    assert rows["reward"].to_list() == pytest.approx(logged["praise"].to_list(), abs=1e-3)
    live = pl.read_parquet(tmp_path / "gapwatch-audit" / "rows.parquet")
    assert live["reward"].to_list() == logged["praise"].to_list()
