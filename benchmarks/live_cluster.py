"""The executor at 1,550 HPAs, on the control plane that the tests start. It needs their programs on PATH."""

import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from autoscale.kube.servers import Plane  # noqa: E402
from autoscale.kube.shop import Shop  # noqa: E402

from gapwatch.autoscale.kube.api import Api  # noqa: E402
from gapwatch.autoscale.kube.hpas import Hpas  # noqa: E402

HPAS = 1550


@contextmanager
def timed(what):
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    yield
    print(f"{what}: {time.perf_counter() - wall_s:.2f} s, and {time.process_time() - cpu_s:.2f} s of our CPU")


with ExitStack() as stack:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    plane = Plane(folder, stack)
    for name in ("rbac.yaml", "ballast.yaml"):
        for manifest in yaml.safe_load_all((ROOT / "deploy" / name).read_text()):
            plane.apply(manifest)
    plane.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})
    request = plane.call("POST", "/api/v1/namespaces/gapwatch/serviceaccounts/watchdog/token", {"spec": {}})
    shop = Shop(plane, {"watchdog": request["status"]["token"]}, folder, stack)
    for number in range(HPAS - 3):
        shop.add(f"app-{number}", "payments")
    hpas = Hpas(Api("watchdog", shop.kubeconfig, False, writable=True), [], "gapwatch/autoscaler")
    with timed(f"List {HPAS} HPAs"):
        found = hpas.survey()
    with timed("Write them all"):
        hpas.write([(hpa, (5, 9)) for hpa in found], lambda: True)
    with timed("Restore them all"):
        result = shop.watchdog(once=True)
    assert len(result.restored) == HPAS and not result.problems, result.problems
