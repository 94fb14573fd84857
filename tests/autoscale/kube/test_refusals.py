"""Input that is refused before any server is asked."""

import json
import socket

import pytest
from autoscale.kube.servers import HOST
from autoscale.kube.shop import CLUSTER

from gapwatch.autoscale.cluster import Knobs
from gapwatch.autoscale.forecasting import smoothing
from gapwatch.autoscale.learning.checkpoint import About, Checkpoint
from gapwatch.cli.main import main


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    """Run against a port that records whether anyone called, and give the message."""
    monkeypatch.chdir(tmp_path)
    with socket.create_server((HOST, 0)) as server:
        server.setblocking(False)
        url = f"http://{HOST}:{server.getsockname()[1]}"
        contexts = [{"name": "test", "context": {"cluster": "test"}}]
        clusters = [{"name": "test", "cluster": {"server": url}}]
        content = {"current-context": "test", "contexts": contexts, "clusters": clusters}
        (tmp_path / "kubeconfig").write_text(json.dumps(content))
        (tmp_path / "cluster.toml").write_text(CLUSTER)

        def refused(*flags, command="run"):
            more = ["--cluster=cluster.toml", f"--prometheus={url}", "--apply"] if command == "run" else []
            assert main(["autoscale", command, "--kubeconfig=kubeconfig", *more, *flags]) == 2
            with pytest.raises(BlockingIOError):
                server.accept()
            return capsys.readouterr().err

        yield refused


@pytest.mark.parametrize("command", ["run", "watchdog"])
@pytest.mark.parametrize("flags", [[], ["--context="], ["--context=test", "--in-cluster"]])
def test_the_current_context_is_never_assumed(refusal, command, flags):
    assert "never assumed" in refusal(*flags, command=command)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--context=prod", "Could not load the context 'prod'"),
        ("--kubeconfig=cluster.toml", "not a valid kubeconfig"),
        ("--canary=paymnets", "Choose from payments, vacant, internal"),
        ("--controller=pid", "Choose from rule, learned"),
        ("--lease=autoscaler", "NAMESPACE/NAME"),
        ("--namespace=a/b", "cannot be a namespace"),
        ("--prometheus=localhost:9090", "http://HOST:9090"),
        ("--forecaster=cluster.toml", "cluster.toml: This is not a saved forecaster"),
        ("--forecaster=absent", "absent: No such file"),
        ("--ticks=0", "1 or more"),
    ],
)
def test_a_bad_option_is_named(refusal, flag, message):
    assert message in refusal("--context=test", flag)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("queries.cpus = 'up'", "Did you mean 'cpu'"),
        ("queries.cpu = '$memory'", "$memory, which is not defined"),
        ("queries.requests = '$domain_requests'", "refers to itself"),
        ("lease_s = 20", "three times tick_s"),
        ("prometheus.token_file = 'absent'", "absent: there is no such file"),
        ("[[event]]\ndomain = 'payments'\nstart = 2030-01-01T09:00:00", "with its zone"),
    ],
)
def test_bad_settings_are_named(refusal, tmp_path, settings, message):
    (tmp_path / "settings.toml").write_text(settings)

    assert message in refusal("--context=test", "--settings=settings.toml")


def test_a_checkpoint_for_another_cluster_is_refused(refusal, tmp_path):
    about = About(tiers=["P0", "P2"], top=20, rule=Knobs(), seed=0, command="")
    Checkpoint(about, smoothing()).save(tmp_path / "other.safetensors")

    assert "this cluster's are P0, P1, P3" in refusal("--context=test", "--checkpoint=other.safetensors")
