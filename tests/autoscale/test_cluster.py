import re
from pathlib import Path

import msgspec
import pytest
from autoscale.small import CLUSTER, TOML

from gapwatch.autoscale import cluster
from gapwatch.autoscale.controllers import DEFAULT, NAMES, make_controller
from gapwatch.autoscale.sim.state import make_apps
from gapwatch.errors import InputError


def load(tmp_path, text):
    (path := tmp_path / "cluster.toml").write_text(text, encoding="utf-8", newline="")
    return cluster.load_cluster(path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("floor = 0.1", "floor = 0.99", "floors add up to 104%"),
        ("floor = 0.1", "floor = 0.94", "warm reserve"),
        ("floor = 0.1", "floor = 10", r"<= 1.0.*floor"),
        ("floor = 0.1", "floor = nan", "floor"),
        ("floor = 0.1", "flor = 0.1", "Did you mean 'floor'"),
        ("floor = 0.1", "floor = 10%", "floor is '10%'"),
        ("cores = 16", "", "missing required field `cores`"),
        ('"jobs"', '"shop"', "same name"),
        ('"P2"', '"P9"', "P9"),
        ("apps = 20", "calls = { bank = 0.2 }", "shop calls 'bank'"),
        ("apps = 20", "calls = { jobs = 1 }", "whole SLO"),
        ("most = 400", "most = 400\nboot_s = [240, 180]", "smaller comes first"),
    ],
)
def test_a_bad_file_gets_its_name_and_the_cause(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=f"cluster.toml: .*{cause}"):
        load(tmp_path, TOML.replace(old, new))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.toml"):
        cluster.load_cluster(tmp_path / "absent.toml")


def test_a_file_saved_on_windows_is_the_same_cluster(tmp_path):
    assert load(tmp_path, "\ufeff" + TOML.replace("\n", "\r\n")) == CLUSTER


def test_min_replicas_that_overfill_the_cluster_are_refused(tmp_path):
    with pytest.raises(InputError, match="minReplicas come to"):
        make_apps(load(tmp_path, TOML.replace("most = 400", "most = 10")))


def test_the_default_cluster_is_full_size():
    domains = cluster.load_cluster().domains
    assert (sum(one.apps for one in domains), sum(one.pods for one in domains)) == (1550, 100_000)


def test_the_docs_explain_every_key():
    explained = set(
        re.findall(r"`(\w+)`", (Path(__file__).parents[2] / "docs/autoscale.md").read_text("utf-8"))
    )
    for section in (
        cluster.Nodes,
        cluster.Domain,
        cluster.Hpa,
        cluster.Feeds,
        cluster.Knobs,
        cluster.TunedHpa,
    ):
        assert {field.encode_name for field in msgspec.structs.fields(section)} - explained == set()


def test_controllers_are_made_by_name_or_refused(tmp_path):
    fleet, _ = make_apps(CLUSTER)
    assert DEFAULT in NAMES
    assert make_controller("rule", fleet).fleet is fleet
    for name, checkpoint, cause in [
        ("best", None, "no controller 'best'"),
        ("rule", "mine.safetensors", "reads no checkpoint"),
        ("learned", tmp_path / "absent.safetensors", "not a checkpoint"),
    ]:
        with pytest.raises(InputError, match=cause):
            make_controller(name, fleet, checkpoint)
