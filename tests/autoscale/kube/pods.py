"""What kube-state-metrics, cAdvisor and the applications would export, sent by remote write.

Scrapes a quarter of a second apart would be missed on a busy machine, and rates would be wrong. These samples
can come late, but their times and values are exact, and they have only the gaps that a test asks for.
"""

import struct
import threading
import time
from collections import Counter

import urllib3

WORKLOADS = "checkout", "ledger", "wiki", "extra"
PODS, POD_CORES, POD_CPU, POD_RATE = 4, 0.5, 0.35, 25
HTTP = "http_server_request_duration_seconds"
STEP_MS, HISTORY_MS = 250, 6000
GONE = struct.pack("<Q", 0x7FF0000000000002)  # the NaN with which Prometheus ends a series


class Pods:
    def __init__(self, url):
        self.turn = threading.RLock()  # whoever holds it holds the samples back
        self._url, self._mode, self._slow, self._totals = url, "live", (), Counter()
        self._at_ms = self._since_ms = int(time.time()) * 1000 - HISTORY_MS

    def set(self, mode="live", slow=()):
        """From now on counters are "live", "empty" or "stale", and the workloads in `slow` fail slowly."""
        with self.turn:
            self.catch_up()
            if (mode, slow) != (self._mode, self._slow):
                self._mode, self._slow, self._since_ms = mode, slow, self._at_ms

    def unchanged_s(self):
        return (self._at_ms - self._since_ms) / 1000

    def run(self, stop):
        while not stop.wait(0.05):
            self.catch_up()

    def catch_up(self):
        while self.send():
            pass

    def send(self):
        """Send the next samples if they are due, and say whether they were."""
        with self.turn:
            if (at_ms := self._at_ms + STEP_MS) > time.time() * 1000:
                return False
            body = snappy(b"".join(series(labels, value, at_ms) for labels, value in self._samples()))
            headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
            answer = urllib3.request("POST", self._url, body=body, headers=headers, timeout=60)
            assert answer.status == 204, answer.data
            self._at_ms = at_ms
            return True

    def _samples(self):
        def gauge(name, value, **labels):
            yield {"__name__": name, **labels}, struct.pack("<d", value)

        def counter(name, rate, **labels):
            self._totals[key := (name, *labels.values())] += rate * STEP_MS / 1000
            if self._mode != "stale":
                value = GONE if self._mode == "empty" else struct.pack("<d", self._totals[key])
                yield {"__name__": name, **labels}, value

        for n in range(3):
            yield from gauge("kube_node_info", 1, node=f"node-{n}")
        for name in WORKLOADS:
            slow, owner = name in self._slow, f"{name}-7d4b9c"
            for n in range(PODS):
                pod = {"namespace": "shop", "pod": f"{owner}-{n}"}
                yield from gauge("kube_pod_owner", 1, **pod, owner_kind="ReplicaSet", owner_name=owner)
                yield from gauge("kube_pod_status_phase", 1, **pod, phase="Running")
                yield from gauge("kube_pod_status_phase", 0, **pod, phase="Pending")
                yield from gauge(
                    "kube_pod_container_resource_requests", POD_CORES, **pod, container="app", resource="cpu"
                )
                for part in ({"container": "app"}, {}):  # cAdvisor gives the pod's total too
                    yield from counter("container_cpu_usage_seconds_total", POD_CPU, **pod, **part)
                for code, share in {"200": 1 - slow / 5, "503": slow / 5}.items():
                    yield from counter(
                        f"{HTTP}_count", POD_RATE * share, **pod, http_response_status_code=code
                    )
                for edge, share in {"0.1": not slow, "1": 1, "+Inf": 1}.items():
                    yield from counter(f"{HTTP}_bucket", POD_RATE * share, **pod, le=edge)


def series(labels, value, at_ms):
    """A protobuf WriteRequest with one sample."""
    named = (field(1, field(1, key.encode()) + field(2, labels[key].encode())) for key in sorted(labels))
    return field(1, b"".join(named) + field(2, b"\x09" + value + b"\x10" + varint(at_ms)))


def field(number, data):
    return bytes([number << 3 | 2]) + varint(len(data)) + data


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def snappy(data):
    """As one literal."""
    return varint(len(data)) + b"\xfc" + struct.pack("<I", len(data) - 1) + data
