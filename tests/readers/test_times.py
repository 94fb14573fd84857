from datetime import UTC, date, datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapwatch.errors import InputError
from gapwatch.readers import read, values

MOMENT = datetime(2026, 3, 14, 15, 9, tzinfo=UTC)


def load(data, columns=None):
    run = read(data, columns)
    return pl.concat(run.batches, how="diagonal"), run.source


@pytest.mark.parametrize(
    "value",
    [
        *("2026-03-14T15:09:00Z", "2026-03-14 15:09", " 2026-03-14t15:09:00.000 ", "2026/3/14 15:09:00"),
        *(
            "2026-03-14 17:09:00+02:00",
            "2026-03-14T10:09-0500",
            "2026-03-14 15:09:00 UTC",
            "20260314T150900Z",
        ),
        *("14/03/2026 15:09", "3/14/26 3:09 PM", "14.03.2026 15:09:00", "March 14, 2026 3:09:00 pm"),
        *("Sat, 14 Mar 2026 15:09:00 GMT", "2026-03-14 15:09:00,000", "1773500940"),
        *(1773500940, 1773500940.0, 1773500940000, 1773500940000000000),
        *(MOMENT, MOMENT.replace(tzinfo=None)),
    ],
)
def test_spellings_of_one_time(value):
    table, source = load(pl.DataFrame({"step": [1], "Timestamp": [value], "reward": [1.0]}))
    assert table["time"].to_list() == [MOMENT]
    assert (source.columns["time"], source.metrics, source.skipped) == ("Timestamp", [], {})


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.datetimes(datetime(1990, 1, 1), datetime(2100, 1, 1)), st.integers(-720, 720))))
def test_a_time_with_an_offset_is_an_instant(pairs):
    moments = [moment.replace(tzinfo=timezone(timedelta(minutes=offset))) for moment, offset in pairs]
    found, strays = values.times(pl.Series([moment.isoformat() for moment in moments], dtype=pl.String))
    assert (found.to_list(), strays) == (moments, 0)


def test_typed_columns_are_times_under_any_name():
    zoned = pl.Series([MOMENT]).dt.convert_time_zone("Asia/Tokyo")
    assert load(pl.DataFrame({"step": [1], "when": zoned}))[0]["time"][0] == MOMENT
    assert load(pl.DataFrame({"step": [1], "day": [date(2026, 3, 14)]}))[0]["time"][0].day == 14


def test_elapsed_seconds_are_not_a_time():
    table, source = load([{"step": 1, "time": 12.5, "reward": 1}])
    assert table["time"].to_list() == [None]
    assert "time" not in source.columns


def test_day_and_month_are_never_guessed():
    rows = [{"date": f"0{day}/02/2026", "reward": day} for day in (1, 2, 3)]
    with pytest.raises(InputError, match=r"01/02/2026.*day or the month"):
        load(rows)
    table, source = load([{"step": i, **row} for i, row in enumerate(rows)])
    assert table["time"].count() == 0
    assert any("day or the month" in note for note in source.notes)
    table, _ = load([*rows, {"date": "13/02/2026", "reward": 4}])
    assert table["time"].dt.month().to_list() == [2] * 4


@pytest.mark.parametrize("write", ["csv", "parquet", "ndjson"])
def test_a_table_with_times_and_no_step_is_in_time_order(tmp_path, write):
    stamps = ["2026-01-01 03:00", "2026-01-01T03:00+02:00", None, "2026-01-01 02:00", "2026-01-01 03:00"]
    path = tmp_path / f"log.{write}"
    getattr(pl.DataFrame({"time": stamps, "reward": [3, 1, 9, 2, 4]}), f"write_{write}")(path)
    table, source = load(path)
    assert table.select("step", "reward").rows() == [(0, 1), (1, 2), (2, 3), (2, 4)]
    assert source.skipped == {"rows with no time": 1}
