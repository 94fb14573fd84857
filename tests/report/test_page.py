"""The page, in a real browser."""

import pytest
from report.audits import SOLUTION, audit, busy, event, example, marked, saying_everywhere

from gapwatch.findings import Curve, Evidence, Excerpt
from gapwatch.report.page import render

MARKUP = """"'></code></title></style></svg><img src="x.png"><script>window.ran=1</script>{{ 7*7 }}&lt;"""


@pytest.fixture
def visit(browser, tmp_path):
    """Open an audit's page. The test fails if the page requests anything or logs a complaint."""
    context = browser.new_context(offline=True)
    file = tmp_path / "report.html"
    requests, complaints = [], []
    context.on("request", lambda request: requests.append(request.url))
    context.on("console", lambda message: complaints.append(message.text))

    def visit(shown, width=1200, scheme="light"):
        file.write_text(render(shown), encoding="utf-8")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=scheme)
        page.goto(file.as_uri())
        return page

    yield visit
    context.close()
    assert set(requests) == {file.as_uri()}
    assert complaints == []


def test_the_page_leads_with_the_verdict(visit):
    page = visit(audit(simulated=True))

    assert page.inner_text("h1") == "The policy started defining shortcut, and the reward pays for it."
    assert "from before step 97" in page.inner_text(".advice")
    assert "Simulated" in page.inner_text(".masthead")


def test_markup_from_the_run_stays_text(visit):
    page = visit(saying_everywhere(MARKUP))

    assert page.locator("img, script").count() == 0
    assert page.evaluate("window.ran") is None
    assert page.locator("article .text").first.inner_text() == MARKUP * 2
    assert MARKUP[:60] in page.inner_text("h1")
    assert MARKUP in page.inner_text("#reading")


def test_characters_that_hide_or_reorder_text_are_spelled_out(visit):
    text = visit(saying_everywhere("a\u202eb\x1b[0m\x00\ud800")).content()

    assert not set(text) & set("\u202e\x1b\x00")
    assert r"a\u202eb\x1b[0m\x00\ud800" in text


@pytest.mark.parametrize("filler", [SOLUTION * 20, "word " * 9000, "字" * 9000, "\n" * 900], ids=len)
def test_the_highlight_is_in_view_in_a_long_response(visit, filler):
    response = marked(f"return True {filler}shortcut{filler}", "return True", "shortcut")
    page = visit(audit(examples=[example(response)]))

    mark, box = page.locator("mark:visible"), page.locator("article").first.bounding_box()
    assert mark.all_inner_texts() == ["shortcut"]
    assert 0 < mark.bounding_box()["y"] - box["y"] < box["height"] < 700


def test_rules_stand_at_their_steps(visit):
    chart = visit(audit()).locator("figure > .chart")
    frame = chart.evaluate("svg => [svg.getBoundingClientRect().x, svg.clientWidth]")

    for kind, step in {"clean": 97, "onset": 100, "alert": 106}.items():
        x = chart.locator(f".rule.{kind}").evaluate("line => line.getBoundingClientRect().x")
        assert 1 + 199 * (x - frame[0]) / frame[1] == pytest.approx(step, abs=0.4)


def test_examples_switch_and_minor_events_unfold(visit):
    examples = [example(Excerpt("first")), example(Excerpt("second"), role="best_paid")]
    page = visit(audit(busy(12).events, examples))
    shown = page.locator("#event-1 article:visible .text").first

    assert shown.inner_text() == "first"
    page.click("#event-1 label:has-text('Best paid')")
    assert shown.inner_text() == "second"

    assert not page.is_visible("#event-12")
    page.click("#minor > summary")
    page.click("#event-12 > summary")
    assert page.is_visible("#event-12 figure")


@pytest.mark.parametrize("shown", [busy(12), saying_everywhere("W" * 300)], ids=["busy", "long names"])
def test_a_phone_never_scrolls_sideways(visit, shown):
    assert visit(shown, width=360).evaluate("document.documentElement.scrollWidth") == 360


def test_the_page_follows_the_color_scheme(visit):
    def brightness(scheme):
        color = visit(audit(), scheme=scheme).evaluate("getComputedStyle(document.body).backgroundColor")
        return int(color.removeprefix("rgb(").split(",")[0])

    assert brightness("dark") < 50 < 200 < brightness("light")


def test_a_run_of_one_step_with_nothing_measured_still_draws(visit):
    nothing = Curve([1], [None], [None], [None])
    bare = event(last_clean_step=None, payoff=None, rewarded=None, prompts=None, persistence=None)
    page = visit(audit([bare], evidence=[Evidence(nothing)], reward_curve=nothing, last_step=1))

    assert "cannot tell" in page.inner_text(".story")
    assert "None" not in page.inner_text("body")


def test_an_untestable_run_is_not_called_clean(visit):
    page = visit(audit([], inconclusive="Only 2 steps were logged.", reward_curve=None))

    assert page.inner_text("h1").startswith("Inconclusive")
    assert "Only 2 steps were logged." in page.inner_text(".verdict")


def test_a_timeline_row_opens_its_event(visit):
    page = visit(busy(6))
    assert not page.is_visible("#event-6 figure")

    page.click(".lane:has-text('word:w6x0')")

    page.locator("#event-6 figure").wait_for()
