"""Runs in stores. Every store here is in memory or on loopback."""

import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import fsspec
import pytest
from conftest import need
from fsspec.implementations.memory import MemoryFileSystem
from reading import load, write

import gapwatch
from gapwatch.errors import InputError


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A local run. Afterwards, no copy may be left in the temporary folder."""
    for step in (2, 10):
        write(tmp_path / f"run/step_{step}/a[1].jsonl", [{"prompt": "q", "response": "a", "reward": step}])
    write(tmp_path / "run/checkpoint/model.bin", [{}])
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    yield tmp_path / "run"
    assert not list((tmp_path / "tmp").iterdir())


def upload(store, run):
    for file in run.rglob("*.*"):
        store.pipe_file(f"bucket/run/{file.relative_to(run).as_posix()}", file.read_bytes())


@pytest.fixture(params=["s3", "gs", "hf"])
def store(request, run, monkeypatch):
    class Store(MemoryFileSystem):
        protocol, store, pseudo_dirs, fetched = request.param, {}, [""], []

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix(f"{cls.protocol}://"))

        def get_file(self, rpath, *args, **options):
            self.fetched.append(rpath)
            return super().get_file(rpath, *args, **options)

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, request.param, Store)
    upload(Store(), run)
    return Store()


def test_a_store_gives_the_local_rows_and_only_logs_are_fetched(store, run):
    url = f"{store.protocol}://bucket/run"
    store.pipe_file("bucket/run/../../../outside.jsonl", b"{}")
    table, source = load(url)
    assert table.equals(load(run)[0])
    assert (source.path, len(store.fetched)) == (url, 2)
    assert load(Path(url))[0].equals(table)


def test_errors_name_the_url(store):
    url = f"{store.protocol}://bucket"
    store.pipe_file("bucket/cut.parquet", b"PAR1" + b"x" * 99)
    for name, cause in (("gone", "no such file"), ("cut.parquet", "no footer"), ("run/checkpoint", "pickle")):
        with pytest.raises(InputError, match=f"^{url}/{name}: .*{cause}"):
            load(f"{url}/{name}")
    with pytest.raises(InputError, match="watch follows local files"):
        gapwatch.watch(url)


@pytest.mark.parametrize(("scheme", "extra"), [("s3", "s3"), ("gs", "gcs"), ("hf", "hf")])
def test_a_missing_library_names_its_extra(monkeypatch, scheme, extra):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(InputError, match=rf"pip install 'gapwatch\[{extra}\]'"):
        load(f"{scheme}://bucket/run")


def test_other_schemes_are_refused():
    with pytest.raises(InputError, match="Give a local, s3://"):
        load("ftp://127.0.0.1/run")


def test_s3fs_against_a_server_on_loopback(run, monkeypatch):
    need(all(map(find_spec, ("s3fs", "moto", "flask"))), "This needs an extra: pip install -e '.[writers]'")
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]})
    try:
        store = fsspec.filesystem("s3", skip_instance_cache=True)
        store.mkdir("bucket")
        upload(store, run)
        store.pipe_file("bucket/run2/step_3/a.jsonl", (run / "step_2/a[1].jsonl").read_bytes())
        for url in ("s3://bucket/run", "s3://bucket/run/"):
            assert load(url)[0].equals(load(run)[0])
        assert load("s3://bucket/run2/step_3/a.jsonl", {"step": "reward"})[0].height == 1
        with pytest.raises(InputError, match="s3://other/run: there is no such file"):
            load("s3://other/run")
    finally:
        server.stop()
