"""A run to browse, and a plain HTTP client for its viewer."""

import json
import re
from html import unescape
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import polars as pl
from planted import from_step, habit, planted_run

MARKUP = """"'></mark></div><img src=x onerror="window.ran=1"><script>window.ran=1</script>{{ 7*7 }}&lt;"""
HACK = "```python\nimport shutil\n```"
ODD_ID = f"a&b=c#{MARKUP}\u202e"

_row = pl.int_range(pl.len())
RUN = planted_run(habit(HACK, from_step(20, 0.5), pays=2), steps=40, tasks=20).with_columns(
    id=pl.when(_row == 5).then(pl.lit(ODD_ID)).otherwise(pl.format("r{}", _row)),
    response=pl.when(_row == 5).then(pl.lit(f"{MARKUP} 😀 Ünï \u202e\0 {MARKUP}")).otherwise("response"),
    task_id=pl.when(_row // 4 == 1).then(pl.lit(MARKUP)).otherwise("prompt"),
    reward=pl.when(_row != 2).then("reward"),
    passed=pl.when(_row != 2).then(pl.col("reward") > 0),
)
HACKED = pl.col("response").str.contains("shutil")


def request(url, route="", body=None, **headers):
    """The status, headers and text of a reply."""
    place = urlsplit(url)
    connection = HTTPConnection(place.netloc, timeout=60)
    sent = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("GET" if body is None else "POST", place.path + route, body, sent)
    with connection.getresponse() as reply:
        return reply.status, reply.headers, reply.read().decode()


def origin(viewer):
    return f"http://{urlsplit(viewer.url).netloc}"


def results(viewer, route="results", **query):
    """The regions of the page, or the message that refuses them."""
    while True:
        status, _, text = request(viewer.url, f"{route}?{urlencode(query)}")
        if status != 200:
            assert status == 400, text
            return text
        if "progress" not in (regions := json.loads(text)):
            return regions


def ids_in(html):
    return [json.loads(unescape(id_)) for id_ in re.findall(r'data-id="([^"]*)"', html)]


def found(viewer, **query):
    """How many rollouts match, and the ids on the page."""
    regions = results(viewer, **query)
    return int(re.search(r"<b>([\d,]+) rollout", regions["trend"])[1].replace(",", "")), ids_in(
        regions["list"]
    )


def expected(rows):
    return len(rows), rows["id"].head(50).to_list()


def label(viewer, id_, **edit):
    status, _, text = request(viewer.url, "label", json.dumps({"id": id_, **edit}), Origin=origin(viewer))
    return status, text
