import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the built wheel installed in it. The libraries are this environment's."""
    folder = tmp_path_factory.mktemp("install")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, CHECKOUT], check=True)
    (wheel,) = folder.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", folder / "site", wheel], check=True)
    return folder / "site"


def test_installed_demo_runs_outside_the_checkout(site, tmp_path):
    def output(*command):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=tmp_path, env=env, encoding="utf-8")

    origin = output(sys.executable, "-c", "import gapwatch; print(gapwatch.__file__)")
    assert Path(origin.strip()).is_relative_to(site), "the checkout must not stand in for the wheel"

    summary = output(site / "bin" / "gapwatch", "demo", "--out", tmp_path / "demo")

    assert "simulated" in summary.lower()
    assert "conftest" in summary and "false passes" in summary
    (report,) = (tmp_path / "demo").rglob("report.html")
    assert "conftest" in report.read_text(encoding="utf-8")


def test_base_install_needs_no_torch(site):
    (wheel,) = importlib.metadata.distributions(path=[str(site)])
    needed, waiting = set(), [wheel]
    while waiting:
        for requirement in map(Requirement, waiting.pop().requires or []):
            applies = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
            if applies and requirement.name not in needed:
                needed.add(requirement.name)
                waiting.append(importlib.metadata.distribution(requirement.name))

    assert {"polars", "llvmlite"} <= needed, "the walk must reach direct and indirect requirements"
    assert "torch" not in needed
