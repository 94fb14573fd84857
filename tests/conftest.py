"""Fixtures that tests of any part may use, and `need`: `from conftest import need`."""

import os
import shutil
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from gapwatch.autoscale import EXTRA_MODULES

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = {
    "autoscale": EXTRA_MODULES,
    "ray": ("ray",),
    "tensorboard": ("google_crc32c", "tensorboard"),
    "tft": ("pytorch_forecasting",),
    "trl": ("trl",),
    "writers": ("google_crc32c", "stable_baselines3", "tensorboard"),
}
EXTRA_OF = {
    ROOT / "tests/autoscale": "autoscale",
    ROOT / "src/gapwatch/autoscale": "autoscale",
    ROOT / "tests/readers/test_as_saved.py": "autoscale",  # it covers traffic and settings files too
    ROOT / "tests/test_ray.py": "ray",
    ROOT / "src/gapwatch/ray_workers.py": "ray",
}


def need(found, remedy):
    """Return `found` if it is true. Otherwise skip on a user's machine, and fail when CI is set.

    As in `helm = need(shutil.which("helm"), "Put helm on PATH.")`, in a test, a fixture or a module.
    """
    __tracebackhide__ = True
    if not found and os.environ.get("CI"):
        pytest.fail(remedy, pytrace=False)
    return found or pytest.skip(remedy, allow_module_level=True)


def need_extra(name):
    __tracebackhide__ = True
    need(all(map(find_spec, EXTRAS[name])), f"This needs an extra: pip install -e '.[{name}]'")


class ExtraFolders:
    """Their tests and doctests cannot even be imported without an extra."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector):
        if extra := EXTRA_OF.get(collector.path.resolve()):
            try:
                need_extra(extra)
            except pytest.skip.Exception as error:
                return pytest.CollectReport(collector.nodeid, "skipped", (collector.nodeid, 1, error.msg), [])
            except pytest.fail.Exception as error:
                return pytest.CollectReport(collector.nodeid, "failed", error.msg, [])
        return None


def pytest_configure(config):
    config.pluginmanager.register(ExtraFolders())  # a hook of this file would not reach src/
    settings.register_profile(
        "steady", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
    )
    settings.load_profile("steady")
    # A run in the background inherits a SIGINT that is ignored, and would pass that on to its children.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def browser():
    """The Chromium on PATH, driven by Playwright."""
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    need(path, "Browser tests need Chromium on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path)
        yield chromium
        chromium.close()
