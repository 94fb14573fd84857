"""One test's view of the shared cluster: fresh HPAs, and gapwatch under the accounts of deploy/."""

import json
import os
import subprocess
import sys

from autoscale.kube.servers import HOST, Relay, process, serving
from waiting import in_background, until

from gapwatch import autoscale

HPAS = "/apis/autoscaling/v2/namespaces/shop/horizontalpodautoscalers"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/gapwatch/leases/autoscaler"
BALLAST = "/apis/apps/v1/namespaces/gapwatch/deployments/autoscaler-ballast"
OWNERS = 2, 50
MANAGED = {"checkout": "payments", "ledger": "payments", "wiki": "internal"}
CLUSTER = """
nodes = { cores = 4, most = 20 }
domain = [
    { name = "payments", tier = "P0", weight = 1.0, floor = 0.02, slo_ms = 250 },
    { name = "vacant", tier = "P1", weight = 0.8, floor = 0.01, slo_ms = 400 },
    { name = "internal", tier = "P3", weight = 0.3, floor = 0.01, slo_ms = 1000 },
]
"""
SETTINGS = "tick_s = 0.15\nwindow_s = 1\nhistory_days = 0.01\nprobe.every_s = 0.3\n"
# Real rates remember the last test's outage, so only the tests that are about them use them.
STEADY = "queries.requests = '$replicas * 25'\nqueries.cpu = '$replicas * 0.35'\nqueries.age = 'vector(0)'\n"


class Shop:
    def __init__(self, plane, tokens, folder, stack):
        self.plane, self.folder, self._stack = plane, folder, stack
        self.api, self.prometheus = (
            stack.enter_context(serving(Relay(port))) for port in (plane.port, plane.prometheus_port)
        )
        self.kubeconfig = plane.kubeconfig(folder / "kubeconfig", tokens, self.api.port)
        self.url, self.out = f"http://{HOST}:{self.prometheus.port}", folder / "gapwatch-autoscale"
        (folder / "cluster.toml").write_text(CLUSTER)
        self.settings("")
        plane.pods.set()
        plane.call("DELETE", HPAS)
        plane.edit(LEASE, {"spec": None})
        plane.edit(BALLAST, {"spec": {"replicas": 0}})
        for name, domain in MANAGED.items():
            self.add(name, domain)
        self._audited = len(plane.audit())

    def settings(self, more, steady=True):
        (self.folder / "settings.toml").write_text(SETTINGS + STEADY * steady + more)

    def add(self, name, domain, bounds=OWNERS, workload=None, **about):
        labels = {"gapwatch/domain": domain} if domain else {}
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": workload or name}
        self.plane.apply(
            {
                "apiVersion": "autoscaling/v2",
                "kind": "HorizontalPodAutoscaler",
                "metadata": {"name": name, "namespace": "shop", "labels": labels, **about},
                "spec": {"scaleTargetRef": target, "minReplicas": bounds[0], "maxReplicas": bounds[1]},
            }
        )

    def edit(self, name, **parts):
        self.plane.edit(f"{HPAS}/{name}", parts)

    def hpa(self, name):
        return self.plane.call("GET", f"{HPAS}/{name}")

    def bounds(self, name):
        spec = self.hpa(name)["spec"]
        return spec["minReplicas"], spec["maxReplicas"]

    def record(self, name):
        return json.loads(self.hpa(name)["metadata"].get("annotations", {}).get("gapwatch/bounds", "null"))

    def steered(self, *names):
        """Whether their floors are raised and their ceilings lowered."""
        return all(OWNERS[0] < low <= high < OWNERS[1] for low, high in map(self.bounds, names or MANAGED))

    def plain(self, *names):
        return all(self.bounds(name) == OWNERS and not self.record(name) for name in names or MANAGED)

    def ballast(self):
        return self.plane.call("GET", BALLAST)["spec"]["replicas"]

    def shorten_lease(self):
        """Once its holder is gone. One that was always short would lapse in a pause."""
        self.plane.edit(LEASE, {"spec": {"leaseDurationSeconds": 1}})

    def audit(self):
        return self.plane.audit()[self._audited :]

    def rows(self, table):
        texts = [path.read_text() for path in sorted((self.out / table).glob("*.jsonl"))]
        return [json.loads(line) for text in texts for line in text.split("\n")[:-1]]

    def wait_ticks(self, count):
        def ticks():
            return len({row["time"] for row in self.rows("domains")})

        goal = ticks() + count
        until(lambda: ticks() >= goal)

    def run(self, context="controller", **options):
        given = {
            "prometheus": self.url,
            "settings": self.folder / "settings.toml",
            "out": self.out,
            "apply": True,
        }
        return autoscale.run(
            self.folder / "cluster.toml", context=context, kubeconfig=self.kubeconfig, **(given | options)
        )

    def watchdog(self, **options):
        return autoscale.watchdog(context="watchdog", kubeconfig=self.kubeconfig, every_s=0.1, **options)

    def start(self, function, **options):
        return in_background(self._stack, function, **options)

    def words(self, command):
        """Its command line, to be run in `folder`."""
        account = "controller" if command == "run" else command
        words = ["autoscale", command, f"--context={account}", f"--kubeconfig={self.kubeconfig}", "--json"]
        if command == "run":
            words += "--cluster=cluster.toml", "--settings=settings.toml", f"--prometheus={self.url}"
        return words

    def spawn(self, command, *flags):
        words = sys.executable, "-m", "gapwatch", *self.words(command), *flags
        options = {"stdout": subprocess.PIPE, "env": os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}}
        return self._stack.enter_context(process(self.folder, command, *words, **options))
