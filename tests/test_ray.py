"""`--ray`, on a real cluster of two nodes on loopback. The tests run in order, and the last kills a node."""

import itertools
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from importlib import import_module

import polars as pl
import pytest
import ray
from conftest import need
from msgspec.structs import replace
from ray.cluster_utils import Cluster

import gapwatch
from gapwatch import GapwatchError, InputError, Verdict, ray_workers
from gapwatch.cli.main import main
from gapwatch.cli.shared import import_function
from gapwatch.judge import Judge, NoIsolation
from gapwatch.readers import read
from gapwatch.simulated import write_run


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(prefix="ray") as folder:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("RAY_TMPDIR", folder)
        # Ray's mode for laptops, in which it keeps to loopback and looks for no other address.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
        # The dashboard's process asks cloud metadata servers where it is, even with usage statistics off.
        patch.setattr(ray._private.node.Node, "start_api_server", lambda *_, **__: None)
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        started = Cluster()
        try:
            started.add_node(include_dashboard=False, no_monitor=True, _system_config=quick)
            started.add_node(include_dashboard=False)
            assert started.address.startswith("127.0.0.1:")
            yield started
        finally:
            started.shutdown()


@contextmanager
def joined(cluster, **options):
    ray.init(cluster.address, log_to_driver=False, **options)
    try:
        yield
    finally:
        ray.shutdown()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("run"))


@pytest.fixture
def audit(files, tmp_path):
    gapwatch.scan(files[0], tmp_path / "audit")
    return tmp_path / "audit"


FEATURES = """
import os, pathlib, signal, time

def signs_off(text):
    if os.getpid() != {driver}:
        node = pathlib.Path({notes!r}, "node-" + str(os.getppid()))
        if not node.exists():
            node.touch()
            for _ in range(1200):  # while this node is busy, Ray has to give the next batch to the other
                if len(list(node.parent.glob("node-*"))) >= {nodes}:
                    break
                time.sleep(0.05)
        if "conftest" in text and not (killed := node.with_name("killed")).exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
    return "!" in text
"""


def own_module(tmp_path, nodes):
    """A user's feature, which notes each node that runs it, waits for so many, and kills one worker."""
    (file := tmp_path / "own_features.py").write_text(
        FEATURES.format(driver=os.getpid(), notes=str(tmp_path), nodes=nodes)
    )
    return file


def test_the_command_prints_what_it_prints_without_ray(cluster, files, tmp_path, capsys):
    scan = [
        "scan",
        str(files[0]),
        "--json",
        "--out",
        str(tmp_path / "audit"),
        f"--feature=own={own_module(tmp_path, nodes=1)}:signs_off",
    ]
    main(scan)
    here = capsys.readouterr().out

    spread = subprocess.check_output([sys.executable, "-m", "gapwatch", *scan, "--ray", cluster.address])

    assert (tmp_path / "killed").exists()
    assert json.loads(here)["events"] and spread.decode() == here


def test_a_scan_is_the_same_though_a_worker_is_killed(cluster, files, tmp_path, monkeypatch):
    module = own_module(tmp_path, nodes=2)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    features = {"signs off": import_function("own_features:signs_off")}
    module.unlink()  # workers have none of the driver's files
    monkeypatch.setattr("gapwatch.commands.scan.read", partial(read, batch_bytes=200_000))

    here = gapwatch.scan(files[0], tmp_path / "here", features=features)
    spread = gapwatch.scan(files[0], tmp_path / "spread", features=features, ray=cluster.address)

    assert (tmp_path / "killed").exists() and len(list(tmp_path.glob("node-*"))) == 2
    assert here.events and replace(spread, folder=None) == replace(here, folder=None)
    for table in ("rows.parquet", "alerts.parquet", "members.parquet", "text"):
        assert pl.read_parquet(tmp_path / "spread" / table).equals(pl.read_parquet(tmp_path / "here" / table))
    assert not ray.is_initialized()


def test_a_worker_without_a_sandbox_runs_nothing(cluster, files, audit):
    def on_another_machine():
        import_module("gapwatch.sandbox.forks").MACHINES = {}

    with joined(cluster, runtime_env={"worker_process_setup_hook": on_another_machine}):
        result = gapwatch.verify(audit, tasks=files[1], budget=8, ray="auto")

        assert ray.is_initialized(), "a connection that the caller made stays open"
    assert [case.verified for case in result.cases] == [Verdict.UNKNOWN] * 8
    assert "the worker has no sandbox" in result.notes[0]
    assert not (audit / "checks.jsonl").exists()


def test_failures_on_workers_name_their_cause(cluster, files, monkeypatch):
    scan = partial(gapwatch.scan, pl.read_parquet(files[0]).head(64), ray="auto")
    lock = threading.Lock()
    with joined(cluster):
        with pytest.raises(InputError, match=r"^The feature 'odd' raised ZeroDivisionError"):
            scan(features={"odd": lambda text: 1 / 0})
        with pytest.raises(InputError, match="cannot be sent"):
            scan(features={"locked": lambda text: lock.locked()})
        with (
            monkeypatch.context() as patch,
            pytest.raises(GapwatchError, match="another version of gapwatch"),
        ):
            patch.setattr(ray_workers, "_fingerprint", lambda: "other")
            scan()
        monkeypatch.setattr(ray_workers, "RETRIES", 0)
        with pytest.raises(GapwatchError, match="Ray lost"):
            scan(features={"fatal": lambda text: os.kill(os.getpid(), signal.SIGKILL)})


def test_a_node_without_gapwatch_is_named_as_the_cause(cluster, files):
    def uninstall():
        sys.modules["gapwatch"] = None

    with (
        joined(cluster, runtime_env={"worker_process_setup_hook": uninstall}),
        pytest.raises(GapwatchError, match=r"gapwatch.*Install that on every node"),
    ):
        gapwatch.scan(files[0], ray="auto")


def test_what_cannot_be_spread_is_refused_at_once(files, audit):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{silent.getsockname()[1]}", "local", ""):
            with pytest.raises(InputError, match="Could not join a Ray cluster"):
                gapwatch.scan(files[0], ray=address)
    with pytest.raises(InputError, match="Leave it out"):
        gapwatch.verify(audit, verifier=bool, ray="auto")


def test_verdicts_are_the_same_though_a_node_is_killed(cluster, files, audit, monkeypatch):
    try:
        with Judge():
            pass
    except NoIsolation as error:
        need(False, str(error))
    verify, ledger = partial(gapwatch.verify, audit, tasks=files[1], budget=96), audit / "checks.jsonl"
    here = verify()
    checks = ledger.read_text().count("\n")
    ledger.write_text("")
    monkeypatch.setattr("gapwatch.sandbox.forks.MACHINES", {})  # the driver needs no sandbox

    def wait(self, reply, wait=ray_workers.RayWorkers._wait):
        if next(sent) == 16:
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        wait(self, reply)

    sent = itertools.count()
    monkeypatch.setattr(ray_workers.RayWorkers, "_wait", wait)
    spread = verify(ray=cluster.address)

    assert not cluster.worker_nodes and next(sent) == checks > 32
    assert here.false_passes and not here.unknown and spread == here
