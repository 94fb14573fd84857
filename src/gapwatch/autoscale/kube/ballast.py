"""Warm nodes: a Deployment of idle pods, no two of which share a node, so N replicas keep N nodes."""

from gapwatch.autoscale.kube.api import GONE, Api, ApiError, Wire
from gapwatch.autoscale.kube.lease import Lease


class _Spec(Wire, frozen=True):
    replicas: int = 0


class _Scale(Wire, frozen=True):
    spec: _Spec = _Spec()


class Ballast:
    """It is named for the Lease, so that the watchdog finds it without being told."""

    def __init__(self, api: Api, lease: Lease) -> None:
        self._api = api
        self._path = f"/apis/apps/v1/namespaces/{lease.namespace}/deployments/{lease.name}-ballast/scale"

    def replicas(self) -> int:
        return self._api.get(self._path, _Scale).spec.replicas

    def scale(self, replicas: int) -> bool:
        """Say whether that changed anything."""
        if changed := self.replicas() != replicas:
            self._api.patch(self._path, _Scale, {"spec": {"replicas": replicas}})
        return changed

    def release(self) -> bool:
        """Scale it to zero, if there is one."""
        try:
            return self.scale(0)
        except ApiError as error:
            if error.status != GONE:
                raise
            return False
