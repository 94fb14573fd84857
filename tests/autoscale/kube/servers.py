"""A real control plane and a real Prometheus on loopback, and the pods' metrics that it scrapes."""

import json
import secrets
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from select import select

import urllib3

PROGRAMS = "etcd", "kube-apiserver", "kube-controller-manager", "prometheus", "openssl"
HOST = "127.0.0.1"
WORKLOADS = "checkout", "ledger", "wiki", "extra"
PODS, POD_CORES, POD_RATE = 4, 0.5, 25
HTTP = "http_server_request_duration_seconds"


BACKGROUND = []
"""Futures whose failure ends any wait at once."""


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "what the test waited for never came"
        for future in BACKGROUND:
            if future.done():
                future.result()
        time.sleep(0.05)
    return found


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def process(folder, name, *command, **options):
    with (folder / f"{name}.log").open("w") as log:
        started = subprocess.Popen(command, cwd=folder, **({"stdout": log, "stderr": log} | options))
    with started:
        try:
            yield started
        finally:
            started.kill()


@contextmanager
def serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


class Relay(socketserver.ThreadingTCPServer):
    """A cable to a port, which a test can pull."""

    def __init__(self, port):
        self.plugged = True

        def carry(near, _, relay):
            with suppress(OSError), socket.create_connection((HOST, port)) as far:
                while relay.plugged:
                    for side in select([near, far], [], [], 0.05)[0]:
                        if not (data := side.recv(65536)):
                            return
                        (far if side is near else near).sendall(data)

        super().__init__((HOST, 0), carry)
        self.port = self.server_address[1]


class Pods(ThreadingHTTPServer):
    """What kube-state-metrics, cAdvisor and the applications would export."""

    def __init__(self):
        self.mode, self.slow = "live", set()  # or "empty" or "stale"; the workloads that fail slowly
        self._totals, self._at_s, self._stamp = {}, time.time(), ""
        pods = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = "".join(f"{line}\n" for line in pods.lines()).encode()
                self.send_response(200)
                self.end_headers()
                with suppress(OSError):
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        super().__init__((HOST, 0), Handler)

    def lines(self):
        now_s = time.time()
        passed_s, self._at_s = now_s - self._at_s, now_s
        frozen = self.mode == "stale" and self._stamp
        self._stamp = (self._stamp or str(int(now_s * 1000))) if self.mode == "stale" else ""

        def counter(series, rate):
            self._totals[series] = self._totals.get(series, 0) + (0 if frozen else rate * passed_s)
            return f"{series} {self._totals[series]} {self._stamp}".strip()

        def gauge(series, value):
            return f"{series} {value} {int(now_s * 1000)}"  # with its own time, it outlives a missed scrape

        yield from (gauge(f'kube_node_info{{node="node-{n}"}}', 1) for n in range(3))
        for name in WORKLOADS:
            slow = name in self.slow
            for n in range(PODS):
                pod = f'namespace="shop",pod="{name}-7d4b9c-{n}"'
                yield gauge(f'kube_pod_owner{{{pod},owner_kind="ReplicaSet",owner_name="{name}-7d4b9c"}}', 1)
                yield gauge(f'kube_pod_status_phase{{{pod},phase="Running"}}', 1)
                yield gauge(f'kube_pod_status_phase{{{pod},phase="Pending"}}', 0)
                container = f'{pod},container="app"'
                yield gauge(f'kube_pod_container_resource_requests{{{container},resource="cpu"}}', POD_CORES)
                if self.mode == "empty":
                    continue
                for container in ("app", ""):  # cAdvisor gives the pod's total too
                    yield counter(f'container_cpu_usage_seconds_total{{{pod},container="{container}"}}', 0.35)
                yield counter(
                    f'{HTTP}_count{{{pod},http_response_status_code="200"}}', POD_RATE * (1 - slow / 5)
                )
                yield counter(f'{HTTP}_count{{{pod},http_response_status_code="503"}}', POD_RATE * slow / 5)
                for edge, share in {"0.1": not slow, "1": 1, "+Inf": 1}.items():
                    yield counter(f'{HTTP}_bucket{{{pod},le="{edge}"}}', POD_RATE * share)


class Plane:
    """The servers, and an administrator's hands."""

    def __init__(self, folder, stack):
        self.folder, self._token = folder, secrets.token_hex()
        etcd, peer, self.port, self.prometheus_port = free_ports(4)
        self.pods = stack.enter_context(serving(Pods()))
        certificate = f"-subj /CN=localhost -addext subjectAltName=IP:{HOST} -keyout tls.key -out tls.crt"
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -days 1 {certificate}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        rule = {
            "level": "Metadata",
            "userGroups": ["system:serviceaccounts"],
            "omitStages": ["RequestReceived"],
        }
        job = {"job_name": "pods", "static_configs": [{"targets": [f"{HOST}:{self.pods.server_port}"]}]}
        for name, content in {
            "audit.json": {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]},
            "prometheus.json": {"global": {"scrape_interval": "250ms"}, "scrape_configs": [job]},
        }.items():
            (folder / name).write_text(json.dumps(content))
        self._pool = urllib3.PoolManager(ca_certs=folder / "tls.crt", retries=False, timeout=20)

        def start(command, ready=None):
            name = command.split()[0]
            started = stack.enter_context(process(folder, name, *command.split()))
            if ready:
                until(lambda: self._up(started, name, ready), 120)

        start(
            f"prometheus --config.file=prometheus.json --web.listen-address={HOST}:{self.prometheus_port}",
            f"http://{HOST}:{self.prometheus_port}/-/ready",
        )
        clients, peers = f"http://{HOST}:{etcd}", f"http://{HOST}:{peer}"
        start(
            f"""etcd --data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients}
            --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
            --initial-cluster=default={peers}""",
            f"{clients}/health",
        )
        start(
            f"""kube-apiserver --etcd-servers={clients} --bind-address={HOST} --advertise-address={HOST}
            --secure-port={self.port} --endpoint-reconciler-type=none --cert-dir=.
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv
            --authorization-mode=RBAC --service-account-key-file=tls.key
            --service-account-signing-key-file=tls.key
            --service-account-issuer=https://localhost --service-cluster-ip-range=10.0.0.0/24
            --disable-admission-plugins=ServiceAccount
            --audit-policy-file=audit.json --audit-log-path=audit.log""",
            f"https://{HOST}:{self.port}/readyz",
        )
        self.kubeconfig(folder / "admin.json", {"admin": self._token}, self.port)
        start(
            """kube-controller-manager --kubeconfig=admin.json --secure-port=0 --leader-elect=false
            --controllers=horizontalpodautoscaling --horizontal-pod-autoscaler-sync-period=1s"""
        )

    def _up(self, started, name, url):
        assert started.poll() is None, (self.folder / f"{name}.log").read_text()[-2000:]
        with suppress(urllib3.exceptions.HTTPError):
            return self._pool.request("GET", url).status == 200

    def kubeconfig(self, path, tokens, port):
        cluster = {"server": f"https://{HOST}:{port}", "certificate-authority": str(self.folder / "tls.crt")}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": next(iter(tokens)),
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}} for name, token in tokens.items()],
            "contexts": [{"name": name, "context": {"cluster": "test", "user": name}} for name in tokens],
        }
        path.write_text(json.dumps(content))
        return path

    def call(self, method, path, body=None, kind="application/json"):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        url = f"https://{HOST}:{self.port}{path}"
        answer = self._pool.request(method, url, body=body and json.dumps(body), headers=headers)
        assert answer.status < 300, answer.data
        assert "Warning" not in answer.headers, answer.headers["Warning"]
        return answer.json()

    def edit(self, path, body):
        return self.call("PATCH", f"{path}?fieldManager=owner", body, "application/merge-patch+json")

    def apply(self, manifest):
        """As `kubectl apply --server-side --force-conflicts`."""
        version, about, plural = manifest["apiVersion"], manifest["metadata"], manifest["kind"].lower()
        plural += "es" if plural.endswith("s") else "s"
        place = f"/namespaces/{about['namespace']}" if "namespace" in about else ""
        path = f"/{'apis' if '/' in version else 'api'}/{version}{place}/{plural}/{about['name']}"
        query = "?fieldManager=owner&force=true&fieldValidation=Strict"
        self.call("PATCH", path + query, manifest, "application/apply-patch+yaml")
        return path

    def audit(self):
        """Every request of a service account, as (account, verb, resource, name, status)."""
        events = map(json.loads, (self.folder / "audit.log").read_text().split("\n")[:-1])
        return [
            (
                event["user"]["username"].rpartition(":")[2],
                event["verb"],
                event["objectRef"]["resource"],
                event["objectRef"].get("name"),
                event["responseStatus"]["code"],
            )
            for event in events
        ]
