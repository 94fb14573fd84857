"""A real control plane and a real Prometheus on loopback."""

import json
import secrets
import socket
import socketserver
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from select import select

import urllib3
from autoscale.kube.pods import Pods
from waiting import in_background, until

PROGRAMS = "etcd", "kube-apiserver", "kube-controller-manager", "prometheus", "openssl"
HOST = "127.0.0.1"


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


class Plane:
    """The servers, and an administrator's hands."""

    def __init__(self, folder, stack):
        self.folder, self._token = folder, secrets.token_hex()
        etcd, peer, self.port, self.prometheus_port = free_ports(4)
        certificate = f"-subj /CN=localhost -addext subjectAltName=IP:{HOST} -keyout tls.key -out tls.crt"
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -days 1 {certificate}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        rule = {
            "level": "Metadata",
            "userGroups": ["system:serviceaccounts"],
            "omitStages": ["RequestReceived"],
        }
        for name, content in {
            "audit.json": {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]},
            "prometheus.json": {},
        }.items():
            (folder / name).write_text(json.dumps(content))
        self._pool = urllib3.PoolManager(ca_certs=folder / "tls.crt", retries=False, timeout=60)

        def start(command, ready=None):
            name = command.split()[0]
            started = stack.enter_context(process(folder, name, *command.split()))
            if ready:
                until(lambda: self._up(started, name, ready))

        prometheus = f"{HOST}:{self.prometheus_port}"
        start(
            f"""prometheus --config.file=prometheus.json --web.listen-address={prometheus}
            --web.enable-remote-write-receiver""",
            f"http://{prometheus}/-/ready",
        )
        self.pods = Pods(f"http://{prometheus}/api/v1/write")
        in_background(stack, self.pods.run)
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
