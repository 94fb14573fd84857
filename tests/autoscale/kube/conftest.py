import logging
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from autoscale.kube.servers import PROGRAMS, Plane
from autoscale.kube.shop import Shop
from conftest import need

DEPLOY = Path(__file__).parents[3] / "deploy"


@pytest.fixture(autouse=True)
def no_other_cluster(monkeypatch, tmp_path, caplog):
    """Neither the user's kubeconfig, nor a pod's account, nor a proxy."""
    for name in list(os.environ):
        if name.startswith("KUBERNETES_") or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setattr(
        "kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION", str(tmp_path / "absent")
    )
    caplog.set_level(logging.INFO, "gapwatch")


@pytest.fixture(scope="session")
def manifests():
    paths = sorted(DEPLOY.glob("*.yaml"), key=lambda path: path.name != "rbac.yaml")
    return [manifest for path in paths for manifest in yaml.safe_load_all(path.read_text())]


@pytest.fixture(scope="module")
def plane(tmp_path_factory, manifests):
    need(
        all(map(shutil.which, PROGRAMS)),
        f"These tests need {', '.join(PROGRAMS)} on PATH. See docs/autoscale-kubernetes.md.",
    )
    with ExitStack() as stack:
        started = Plane(tmp_path_factory.mktemp("plane"), stack)
        for manifest in [*manifests, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}]:
            started.apply(manifest)
        yield started


@pytest.fixture(scope="module")
def tokens(plane):
    path = "/api/v1/namespaces/gapwatch/serviceaccounts/{}/token"
    names = "controller", "watchdog", "shadow"
    return {name: plane.call("POST", path.format(name), {"spec": {}})["status"]["token"] for name in names}


@pytest.fixture
def shop(plane, tokens, tmp_path, monkeypatch):
    # On a slow machine an outage could last long enough for this rung, which then holds for five minutes.
    monkeypatch.setattr("gapwatch.autoscale.control.guardrail.SILENCE_S", float("inf"))
    with ExitStack() as stack:
        yield Shop(plane, tokens, tmp_path, stack)
