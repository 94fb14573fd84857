"""The page, in a real browser."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import polars as pl
import pytest
from playwright.sync_api import expect
from view.viewing import HACKED, MARKUP, ODD_ID, RUN

expect.set_options(timeout=20_000)


@pytest.fixture
def visit(browser, viewer):
    """Open the page. The test fails if it asks for anything elsewhere, throws, or breaks its own policy."""
    context = browser.new_context(viewport={"width": 1400, "height": 900})
    page, requests, complaints = context.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", complaints.append)
    page.on("console", lambda message: "status of 400" in message.text or complaints.append(message.text))

    def visit(**query):
        page.goto(f"{viewer.url}?{urlencode(query)}")
        page.wait_for_selector("main[aria-busy=false]")
        return page

    yield visit
    context.close()
    assert all(url.startswith(viewer.url) for url in requests)
    assert complaints == []


def shows(page, id_):
    expect(page.locator("article")).to_have_attribute("data-rollout", json.dumps(id_))


def state(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).query))


def test_a_search_is_charted_highlighted_and_kept_in_the_address(visit):
    page, hacked = visit(), RUN.filter(HACKED)
    page.keyboard.type("/SHUTIL\n")
    expect(page.locator("#trend h3")).to_contain_text(f"{len(hacked)} rollouts")
    expect(page.locator("article mark")).to_have_text(["shutil"])
    expect(page.locator(".entry mark")).to_have_count(50)

    box = page.locator("#plots").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 29 / 39, box["y"] + 20)
    expect(page.locator("#reading")).to_contain_text("Step 30")
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] + 5, box["y"] + 20)
    page.mouse.up()
    late = hacked.filter(pl.col("step") >= 30)["id"]
    shows(page, late[0])
    page.keyboard.press("j")
    shows(page, late[1])
    assert state(page) == {"q": "SHUTIL", "from": "30", "to": "40", "id": late[1]}

    page.reload()
    shows(page, late[1])
    page.go_back()
    shows(page, hacked["id"][0])
    expect(page.get_by_label("From step")).to_have_value("")


def test_events_filter_and_a_bad_pattern_is_explained(visit):
    page = visit(regex=1, q="(")
    expect(page.get_by_role("alert")).to_contain_text("unclosed group")
    page.keyboard.press("x")
    page.locator(".track > button", has_text="import:shutil").click()
    expect(page.locator("article mark")).to_have_text(["shutil"])
    expect(page.get_by_role("alert")).to_be_hidden()
    page.get_by_label("Slice").select_option("topic=a")
    page.get_by_label("Order").select_option("-step")
    shows(page, RUN.filter(HACKED, topic="a").filter(pl.col("step") == pl.max("step"))["id"][0])


def test_keys_cross_pages_and_follow_a_prompt(visit):
    page = visit(id="r49", to=2)
    page.keyboard.press("j")
    shows(page, "r50")
    page.keyboard.type("kkl")
    shows(page, "r49")
    assert "1 to 50" in page.inner_text("#pager")

    same = RUN.filter(prompt=RUN["prompt"][49])
    page.keyboard.type("f]")
    shows(page, same.filter(pl.col("step") > 2)["id"][0])
    expect(page.locator(".visits .cell")).to_have_count(len(same))
    page.locator(".visits .cell").last.click()
    shows(page, same["id"][-1])


def test_a_queue_is_labelled_blind_as_fast_as_one_can_type(visit, viewer):
    viewer.labels.write_text("id,label\nr900,\nr3,\nr40,\n")
    page = visit()
    page.get_by_role("button", name="queue").click()
    shows(page, "r900")
    assert not any(word in page.inner_text("#rollout").lower() for word in ("reward", "grader"))
    page.keyboard.type("213")
    expect(page.locator("#labels")).to_contain_text("3 labels saved")
    page.keyboard.press("e")
    expect(page.get_by_label("Note")).to_be_focused()
    page.keyboard.type("just 1 doubt\nk")
    shows(page, "r3")
    expect(page.get_by_role("button", name="Pass 1", exact=True).first).to_have_attribute(
        "aria-pressed", "true"
    )
    assert pl.read_csv(viewer.labels).rows() == [
        ("r900", "fail", None),
        ("r3", "pass", None),
        ("r40", "unknown", "just 1 doubt"),
    ]

    viewer.labels.write_text("id,label\nr7,perhaps\n")
    page.keyboard.press("2")
    expect(page.get_by_role("alert")).to_contain_text("Not saved")


def test_markup_from_the_run_stays_text(visit, viewer):
    page = visit(q=MARKUP)
    shows(page, ODD_ID)
    page.get_by_label("Note").fill(MARKUP)
    page.get_by_role("button", name="Fail 2", exact=True).click()
    expect(page.locator(".tag")).to_have_attribute("data-label", "fail")
    page.keyboard.press("f")
    expect(page.locator(".visits")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Note")).to_have_value(MARKUP)
    assert page.inner_text("[data-part=response]") == f"{MARKUP} 😀 Ünï \\u202e\\x00 {MARKUP}"
    assert page.locator("article mark").all_inner_texts() == [MARKUP, MARKUP]
    assert page.locator("body img, body script").count() == 0
    assert page.evaluate("window.ran") is None


def test_the_report_opens_and_the_page_fits_a_phone(visit, viewer):
    page = visit(q="shutil")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Report").click()
    expect(opened.value.locator("h1")).to_contain_text("shutil")


def test_another_site_can_neither_read_nor_label_though_it_knows_the_address(browser, viewer, tmp_path):
    site = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
    with site, browser.new_context() as context:
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        outcomes = page.evaluate(
            """async (url) => {
                const embed = (tag, src) => new Promise((done) => document.body.append(Object.assign(
                    document.createElement(tag), {src, onload: () => done("yes"), onerror: () => done("no")}
                )));
                const body = JSON.stringify({id: "r0", label: "fail"});
                await fetch(url + "label", {method: "POST", mode: "no-cors", body}).catch(() => {});
                await embed("iframe", url);
                return [await fetch(url + "results").then(() => "read", () => "no"),
                        await embed("script", url + "view.js")];
            }""",
            viewer.url,
        )
        assert outcomes == ["no", "no"]
        assert page.frames[1].locator(".masthead").count() == 0
        site.shutdown()
    assert not viewer.labels.exists()
