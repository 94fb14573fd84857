"""Properties of the passages and charts that the page is built from."""

import html
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from gapwatch.findings import Curve, Excerpt
from gapwatch.report import charts
from gapwatch.report.excerpts import passage

seeded = settings(derandomize=True, max_examples=150, deadline=None)
runs = st.builds(str.__mul__, st.sampled_from(["a", "b c ", "\n", "<&>\n", "字"]), st.integers(1, 400))
texts = st.lists(runs, max_size=6).map("".join)


def text_of(markup):
    return html.unescape(re.sub(r"<summary>.*?</summary>|<[^>]*>", "", markup))


@seeded
@given(texts, st.lists(st.tuples(st.integers(-5, 3000), st.integers(0, 3000))), st.floats(0, 1))
def test_folding_loses_no_text_and_marks_exactly_the_ranges(text, marks, focus):
    shown = passage(Excerpt(text, marks), focus=focus).html
    covered = "".join(c for i, c in enumerate(text) if any(a <= i < b for a, b in marks))

    assert text_of(shown) == text
    assert text_of("".join(re.findall(r"<mark>.*?</mark>", shown, re.S))) == covered


@seeded
@given(texts, texts)
def test_the_open_passage_is_short_and_holds_the_mark(before, after):
    shown = passage(Excerpt(f"{before}X{after}", [(len(before), len(before) + 1)])).html
    unfolded = re.sub(r"<details>.*?</details>", "", shown, flags=re.S)

    assert "<mark>X</mark>" in unfolded
    assert len(text_of(unfolded)) <= 1000
    assert unfolded.count("\n") <= 20


@seeded
@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=5))
def test_an_axis_holds_its_curve_and_labels_ticks_apart(values):
    axis = charts.value_axis(Curve(list(range(len(values))), values, values, values))
    labels = [label for _, label in axis.ticks]

    assert axis.low <= min(values) <= max(values) <= axis.high
    assert 1 <= len(labels) == len(set(labels)) <= 7


def test_a_line_breaks_where_nothing_was_measured():
    values = [0.0, 1.0, None, 0.5, 0.5]
    drawn = charts.plot(
        Curve([0, 1, 2, 3, 4], values, values, values), charts.step_axis(0, 4), charts.Axis(0, 1)
    )

    assert 'class="line" d="M0 1000 250 0 M750 500 1000 500 "' in drawn.line
