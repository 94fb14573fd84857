"""Who the server answers, and how the command starts and ends."""

import json
import queue
import signal
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from view.viewing import found, origin, request

from gapwatch.cli.main import main

EDIT = json.dumps({"id": "r0", "label": "pass"})
ROUTES = ["", "view.js", "report", "results", "rollout?id=r0"]


def test_nothing_is_served_without_the_token(viewer):
    assert urlsplit(viewer.url).hostname == "127.0.0.1" and len(urlsplit(viewer.url).path) > 32
    for route in ROUTES:
        assert request(viewer.url, route)[0] == 200
        for start in (f"{origin(viewer)}/", viewer.url[:-2] + "/"):
            status, _, text = request(start, route)
            assert status == 403 and urlsplit(viewer.url).path not in text
    assert request(viewer.url, "../audit.json")[0] == request(viewer.url, "view-page.html")[0] == 404


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"},
        {"Host": "localhost.elsewhere.example", "Origin": "http://localhost.elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ],
)
def test_another_site_is_refused_even_with_the_token(viewer, headers):
    assert {request(viewer.url, route, **headers)[0] for route in ROUTES} == {403}
    assert request(viewer.url, "label", EDIT, **{"Origin": origin(viewer)} | headers)[0] == 403
    assert not viewer.labels.exists()


def test_a_label_needs_a_post_from_the_page(viewer):
    assert request(viewer.url, "label", EDIT)[0] == 403
    assert request(viewer.url, "label?id=r0&label=pass")[0] == 404
    assert request(viewer.url, "label", "{", Origin=origin(viewer))[0] == 400
    assert request(viewer.url, "label", "", Origin=origin(viewer), Content_Length="99999999")[0] == 400
    assert not viewer.labels.exists()


def test_a_tunnel_and_a_link_from_a_notebook_work(viewer):
    assert request(viewer.url, "label", EDIT, Host="localhost:9", Origin="http://localhost:9")[0] == 200
    assert request(viewer.url, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")[0] == 200


def test_the_address_on_a_browsers_command_line_works_once(viewer, monkeypatch):
    opened = queue.Queue()
    monkeypatch.setattr("webbrowser.open", opened.put)
    viewer.open()
    url = opened.get(timeout=10)
    assert url != viewer.url
    assert request(url)[1]["Location"] == urlsplit(viewer.url).path
    assert request(url)[0] == 403


def test_the_command_serves_until_ctrl_c(audit):
    command = [sys.executable, "-m", "gapwatch", "view", audit, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            told = json.loads(process.stdout.readline())
            assert found(SimpleNamespace(**told), q="shutil")[0] > 100
            process.send_signal(signal.SIGINT)
            rest, messages = process.communicate(timeout=30)  # the worker, too, holds this pipe
        finally:
            process.kill()
    assert (process.returncode, rest) == (0, "")
    assert messages == f"Labels are saved in {told['labels']}. Ctrl-C ends it.\n"


def test_what_cannot_be_served_is_named(viewer, audit, tmp_path, capsys):
    (tmp_path / "other.csv").write_text("id,label\nstranger,pass\n")
    for arguments, cause in [
        ([tmp_path], "not an audit folder"),
        ([audit, "--port", urlsplit(viewer.url).port], "cannot be used"),
        ([audit, "--port", 70000], "no port"),
        ([audit, "--labels", tmp_path / "labels.xlsx"], "End its name with .csv"),
        ([audit, "--labels", tmp_path / "other.csv"], "for this run"),
    ]:
        assert main(["view", *map(str, arguments)]) == 2
        assert cause in capsys.readouterr().err
