import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapwatch import InputError
from gapwatch.autoscale.recordings import read

START = 29_459_520  # 2026-01-05 00:00
CLEAN = (
    "timestamp,requests\n2026-01-05 00:00,1.5\n2026-01-05 00:01,0\n2026-01-05 00:03,4\n2026-01-05 00:04,5.5\n"
)


def saved(folder, text):
    (path := folder / "traffic.csv").write_bytes(text.encode())
    return path


def table(rows, header="timestamp,requests"):
    """Each row is seconds from the start, and then its cells."""
    return "\n".join([header, *(",".join(map(str, [START * 60 + at, *rest])) for at, *rest in rows)]) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "Traffic export\n" + CLEAN.replace("timestamp", "Minute (UTC)"),
        CLEAN.replace("2026-01-05 00", "5 Jan 2026 02").replace(",", "+02:00,").replace("stamp+02:00", ""),
        CLEAN + "2026-01-05 00:02,n/a\nTotal,10.5\n",
        CLEAN + "2026-01-05 00:01,0\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    (series,) = read(saved(tmp_path, text)).values()
    assert series.start == START
    np.testing.assert_array_equal(series.values, [1.5, 0, np.nan, 4, 5.5])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(gaps=st.sets(st.integers(1, 58), max_size=20), phase=st.sampled_from([0, 30, 50]), seed=st.integers(0))
def test_order_repeats_and_a_wavering_clock_change_nothing(tmp_path_factory, gaps, phase, seed):
    rng = np.random.default_rng(seed)
    rows = [(60 * m + phase + round(rng.uniform(-2, 2), 1), m % 7) for m in range(60) if m not in gaps]
    rows += rows[::5]
    rng.shuffle(rows)
    series = read(saved(tmp_path_factory.mktemp("t"), table(rows)))["requests"]
    assert series.start == START
    np.testing.assert_array_equal(series.values, [np.nan if m in gaps else m % 7 for m in range(60)])


def test_finer_times_are_averaged_so_a_lost_sample_is_no_dip(tmp_path):
    rows = [(at, 10 + at // 60) for at in range(0, 180, 15) if at != 75]
    np.testing.assert_array_equal(read(saved(tmp_path, table(rows)))["requests"].values, [10, 11, 12])


def test_a_gap_in_a_short_file_is_not_taken_for_its_resolution(tmp_path):
    series = read(saved(tmp_path, table([(0, 3), (120, 1), (180, 2)])))["requests"]
    np.testing.assert_array_equal(series.values, [3, np.nan, 1, 2])


def test_one_column_drives_every_domain(tmp_path):
    found = read(saved(tmp_path, CLEAN), ["a", "b"])
    assert list(found) == ["a", "b"] and found["a"].values[0] == found["b"].values[0] == 1.5


@pytest.mark.parametrize(
    "text",
    [
        table([(0, 1, "", 9), (60, 2, 5, 9), (120, "", 6, 9)], "time,Payments,FRAUD,other"),
        table([(0, "Payments", 1), (60, "Payments", 2), (60, "fraud", 5), (120, "fraud", 6)], "ts,domain,n"),
    ],
)
def test_domains_share_one_start_and_length(tmp_path, text):
    found = read(saved(tmp_path, text), ["fraud", "payments"])
    assert [series.start for series in found.values()] == [START, START]
    np.testing.assert_array_equal([s.values for s in found.values()], [[np.nan, 5, 6], [1, 2, np.nan]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        (CLEAN.partition("\n")[2], "no header"),
        (table([(0, 1)]), "too little history"),
        (
            CLEAN + "2026-01-05 00:03,7\n",
            "duplicate times with different values: 4 and 7 at 2026-01-05 00:03",
        ),
        (table([(300 * m, m % 3) for m in range(9)]), "every 5 minutes"),
        (CLEAN.replace(",4", ",-1"), "never negative"),
        (CLEAN + "2099-01-01 00:00,1\n", "stray date"),
        (CLEAN.replace("2026-01-05", "05/01/2026"), "the day or the month"),
        ("step,requests\n1,5\n2,6\n", "not a time"),
        (table([(0, "a"), (60, "b")]), "no column of numbers"),
        (table([(0, 900), (60, "1.2k"), (120, "1.3k")]), "not numbers"),
        (table([(60 * m, 7 * m % 9000) for m in range(2000)]), "running total"),
        (table([(0, 1, 1), (60, 2, 2)], "time,payments,frauds"), "no traffic for the domain 'fraud'"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"traffic.csv.*{message}"):
        read(saved(tmp_path, text), ["payments", "fraud"])


@pytest.mark.parametrize("name", ["absent.csv", "traffic.xlsx", "."])
def test_a_path_that_is_no_table_is_bad_input(tmp_path, name):
    with pytest.raises(InputError):
        read(tmp_path / name)
