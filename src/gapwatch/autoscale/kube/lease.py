"""The Lease, which says that a controller is alive and which one may write.

It lapses when it has not changed for its duration, by the reader's own clock, so clocks need not agree.
"""

import socket
import time
import uuid
from datetime import UTC, datetime
from typing import Any

from gapwatch.autoscale.kube.api import CONFLICT, GONE, Api, ApiError, Wire, checked_name
from gapwatch.errors import InputError

DEFAULT_LEASE = "gapwatch/autoscaler"
_SAFE_SHARE = 0.75  # of its duration, in which the holder may start a write


class _Metadata(Wire, frozen=True):
    resource_version: str


class _Spec(Wire, frozen=True):
    holder_identity: str = ""
    renew_time: str | None = None
    lease_duration_seconds: int = 0


class _Object(Wire, frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()


class Lease:
    def __init__(self, api: Api, key: str) -> None:
        namespace, slash, name = key.partition("/")
        if not slash:
            raise InputError(f"The Lease {key!r} has no namespace. Write it as NAMESPACE/NAME.")
        self.key = key
        self.namespace, self.name = (
            checked_name(namespace, "a namespace"),
            checked_name(name, "a Lease's name"),
        )
        self._api, self._path = api, f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._seen, self._version, self._seen_s, self._until_s = _Spec(), "", 0.0, 0.0

    @property
    def holder(self) -> str:
        """As last seen."""
        return self._seen.holder_identity

    @property
    def renewed(self) -> str | None:
        return self._seen.renew_time

    @property
    def was_ours(self) -> bool:
        return self.holder == self._identity

    def held(self) -> bool:
        """Whether we may write now."""
        return time.monotonic() < self._until_s

    def lapsed(self) -> bool:
        """Look, and say whether it is free or has gone unrenewed."""
        try:
            self._see(self._api.get(self._path, _Object))
        except ApiError as error:
            if error.status != GONE:
                raise
            self._until_s = 0
            raise ApiError(f"There is no Lease {self.key}. deploy/rbac.yaml makes it.", GONE) from None
        return not self.holder or time.monotonic() - self._seen_s > self._seen.lease_duration_seconds

    def hold(self, duration_s: int) -> bool:
        """Renew it, or take it if it has lapsed, and say whether it is ours."""
        if self.lapsed() or self.was_ours:
            begun_s, now = time.monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            spec = {"holderIdentity": self._identity, "leaseDurationSeconds": duration_s, "renewTime": now}
            if self._change(spec if self.was_ours else spec | {"acquireTime": now}):
                self._until_s = begun_s + _SAFE_SHARE * duration_s
                return True
        self._until_s = 0
        return False

    def release(self) -> None:
        self._until_s = 0
        if self.was_ours:
            self._change({"holderIdentity": None})

    def _change(self, spec: dict[str, Any]) -> bool:
        body = {"metadata": {"resourceVersion": self._version}, "spec": spec}
        try:
            self._see(self._api.patch(self._path, _Object, body))
        except ApiError as error:
            if error.status != CONFLICT:
                raise
            return False
        return True

    def _see(self, found: _Object) -> None:
        if found.spec != self._seen:
            self._seen_s = time.monotonic()
        self._seen, self._version = found.spec, found.metadata.resource_version
