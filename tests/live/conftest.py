from itertools import count

import polars as pl
import pytest
from planted import from_step, habit, planted_run

import gapwatch


@pytest.fixture(autouse=True)
def steady_pace(monkeypatch):
    """Refreshes are paced by a clock that moves a second at each reading, so always at the same steps."""
    monkeypatch.setattr("gapwatch.live.pace.monotonic", count().__next__)


@pytest.fixture(scope="session")
def run():
    return planted_run(habit("zebra crossing", from_step(25, 0.6), pays=1.0), steps=45)


@pytest.fixture(scope="session")
def assert_as_scan(tmp_path_factory):
    """Check that an audit folder holds what `scan` makes of a run."""

    def check(out, run):
        scanned = tmp_path_factory.mktemp("scanned")
        expected = gapwatch.scan(run, scanned)
        assert expected.alerts, "the run must alert, or this proves nothing"
        assert gapwatch.load(out).events == expected.events
        for table in ("alerts.parquet", "rows.parquet", "text"):
            ours, theirs = (pl.read_parquet(folder / table) for folder in (out, scanned))
            assert ours.equals(theirs.select(ours.columns)) and ours.width == theirs.width, table

    return check


@pytest.fixture
def gates(tmp_path):
    def write(metric, **band):
        lines = ["[[gate]]", 'name = "my gate"', f'metric = "{metric}"', "by = []", "last_steps = 10"]
        (tmp_path / "gates.toml").write_text("\n".join([*lines, *(f"{k} = {v}" for k, v in band.items())]))
        return tmp_path / "gates.toml"

    return write
