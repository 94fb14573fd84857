import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from gapwatch.autoscale.series import DAY
from gapwatch.cli.main import main


def write(path, **columns):
    minutes = np.arange(len(next(iter(columns.values()))))
    pl.DataFrame({"timestamp": 1_767_225_600 + 60 * minutes, **columns}).write_csv(path)
    return str(path)


def daily(days, noise):
    minute = np.arange(int(days * DAY))
    level = 1000 + 500 * np.sin(minute * 2 * np.pi / DAY)
    return level * np.random.default_rng(0).lognormal(0, noise, len(minute))


def run(capsys, *args):
    code = main(["autoscale", "forecast", *args])
    return code, *capsys.readouterr()


def test_the_last_quarter_is_measured_against_the_last_value(tmp_path, capsys):
    traffic = daily(12, 0.04)
    code, out, _ = run(capsys, write(tmp_path / "t.csv", requests=traffic), "--json")
    result, last = json.loads(out), traffic[9 * DAY :]
    assert (code, result["model"], result["forecasts"]) == (0, "boosted", 3 * DAY - 15)
    assert result["last_value_wape"] == pytest.approx(np.abs(last[15:] - last[:-15]).sum() / last[15:].sum())
    assert 0.03 < result["wape"] < 0.8 * result["last_value_wape"]  # the noise alone is 3.2%
    assert len(result["exceedance"]) == 6
    assert all(0.15 < share < 0.25 for share in result["exceedance"].values())


def test_the_summary_names_each_domain_and_the_fallback(tmp_path, capsys):
    path = write(tmp_path / "t.csv", calm=daily(2, 0.01), wild=daily(2, 0.5))
    code, out, _ = run(capsys, path)
    assert code == 0 and "smoothing model" in out and "wild 12:00-16:00" in out and "domain = wild" in out
    assert run(capsys, path, "--check")[0] == 1


@pytest.mark.parametrize(
    ("traffic", "message"),
    [(daily(0.5, 0.1), "too little history"), (daily(2, 0.1) * (np.arange(2 * DAY) < DAY), "gaps and zeros")],
)
def test_traffic_that_cannot_be_measured_is_bad_input(tmp_path, capsys, traffic, message):
    code, out, err = run(capsys, write(tmp_path / "t.csv", requests=traffic))
    assert (code, out) == (2, "") and message in err and "t.csv" in err


def test_a_missing_extra_gives_the_install_command():
    script = "import sys; sys.modules['scipy'] = None; from gapwatch.cli.main import run; run()"
    done = subprocess.run(
        [sys.executable, "-c", script, "autoscale", "forecast", "t.csv"], capture_output=True
    )
    assert done.returncode == 2 and b"pip install 'gapwatch[autoscale]'" in done.stderr
