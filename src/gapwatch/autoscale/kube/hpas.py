"""Read HPAs, set their bounds, and put the owners' bounds back.

Our bounds and the owner's go onto an HPA in one patch, so that one is never there without the other. Every
patch names the version it was based on, so that none lands on an edit we have not seen.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import field

from gapwatch.autoscale.kube.api import CONFLICT, GONE, MANAGER, THROTTLED, Api, ApiError, Wire, checked_name

DOMAIN_LABEL, GROUP_LABEL, RECORD = "gapwatch/domain", "gapwatch/group", "gapwatch/bounds"
UNREADABLE = f"its {RECORD} is damaged or of another format. Set its bounds, and remove that annotation"
FORMAT = 1
WORKERS, PAGE = 4, 500
_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_FIELDS = "minReplicas", "maxReplicas"
_TRIES = 10  # throttling and conflicts share these, and a hand-back has no next tick

Pair = tuple[int, int]
"""minReplicas and maxReplicas."""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int
    lease: str
    original: Pair
    written: Pair
    applied: tuple[int | None, int | None]  # what the owner's last `kubectl apply` gave


class _Owner(Wire, frozen=True):
    kind: str
    controller: bool = False


class _Fields(Wire, frozen=True):
    spec: dict[str, msgspec.Raw] = field(name="f:spec", default_factory=dict)


class _Manager(Wire, frozen=True):
    manager: str = ""
    fields_v1: _Fields = field(default_factory=_Fields)


class _Metadata(Wire, frozen=True):
    namespace: str
    name: str
    uid: str
    resource_version: str
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    owner_references: tuple[_Owner, ...] = ()
    managed_fields: tuple[_Manager, ...] = ()


class _Target(Wire, frozen=True):
    name: str


class _Spec(Wire, frozen=True):
    scale_target_ref: _Target
    max_replicas: int
    min_replicas: int = 1


class _Object(Wire, frozen=True):
    metadata: _Metadata
    spec: _Spec


class _Cursor(Wire, frozen=True):
    next: str = field(name="continue", default="")


class _Page(Wire, frozen=True):
    metadata: _Cursor
    items: list[_Object]


class _Given(Wire, frozen=True):
    min_replicas: int | None = None
    max_replicas: int | None = None


class _Manifest(Wire, frozen=True):
    spec: _Given


@dataclass(frozen=True)
class Hpa:
    namespace: str
    name: str
    uid: str
    version: str
    workload: str
    domain: str | None
    group: str
    run_by: str | None  # the kind of the object that controls it, such as KEDA's ScaledObject
    bounds: Pair  # as they stand
    owners: Pair  # as they would stand without us
    applied: tuple[int | None, int | None]
    record: Record | None
    unreadable: bool  # it has a record, which is damaged or of another format

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        return f"{_collection(self.namespace)}/{self.name}"

    @property
    def terms(self) -> tuple[object, ...]:
        """All that a decision about it rests on."""
        return self.uid, self.workload, self.domain, self.group, self.run_by, self.owners

    @property
    def edited(self) -> bool:
        """Whether someone else has set a bound since we did."""
        return bool(self.record and (self.bounds, self.owners) != (self.record.written, self.record.original))

    def held_by(self, lease: str) -> bool:
        return self.record is not None and self.record.lease == lease


def _collection(namespace: str | None) -> str:
    return f"/apis/autoscaling/v2{f'/namespaces/{namespace}' if namespace else ''}/horizontalpodautoscalers"


def _read(found: _Object) -> Hpa:
    about, bounds = found.metadata, (found.spec.min_replicas, found.spec.max_replicas)
    try:
        given = msgspec.json.decode(about.annotations.get(_APPLIED, ""), type=_Manifest).spec
    except msgspec.DecodeError:
        given = _Given()
    try:
        record: Record | None = msgspec.json.decode(about.annotations.get(RECORD, ""), type=Record)
    except msgspec.DecodeError:
        record = None
    if record and not (record.format == FORMAT and _nested(record.written, record.original)):
        record = None
    applied, owners = (given.min_replicas, given.max_replicas), list(bounds)
    if record:
        claimed = {name for by in about.managed_fields if by.manager != MANAGER for name in by.fields_v1.spec}
        for end, name in enumerate(_FIELDS):
            # An owner who asks for the very value that we wrote changes nothing but these two traces.
            asked_for = f"f:{name}" in claimed or record.applied[end] != applied[end] == bounds[end]
            if bounds[end] == record.written[end] and not asked_for:
                owners[end] = record.original[end]
    return Hpa(
        namespace=about.namespace,
        name=about.name,
        uid=about.uid,
        version=about.resource_version,
        workload=f"{about.namespace}/{found.spec.scale_target_ref.name}",
        domain=about.labels.get(DOMAIN_LABEL),
        group=about.labels.get(GROUP_LABEL, ""),
        run_by=next((owner.kind for owner in about.owner_references if owner.controller), None),
        bounds=bounds,
        owners=(owners[0], owners[1]),
        applied=applied,
        record=record,
        unreadable=record is None and RECORD in about.annotations,
    )


def _nested(inner: Pair, outer: Pair) -> bool:
    return outer[0] <= inner[0] <= inner[1] <= outer[1]


class Hpas:
    """The HPAs of some namespaces, or of all, as the holder of the Lease `lease` handles them."""

    def __init__(self, api: Api, namespaces: Sequence[str], lease: str) -> None:
        self._api, self.lease = api, lease
        self._namespaces = [checked_name(name, "a namespace") for name in dict.fromkeys(namespaces)]

    def survey(self) -> list[Hpa]:
        """Those with our label or our record. No selector finds one whose label was just taken off."""
        found = []
        for path in list(map(_collection, self._namespaces)) or [_collection(None)]:
            page = self._api.get(path, _Page, limit=str(PAGE))
            found += page.items
            while page.metadata.next:
                page = self._api.get(path, _Page, **{"limit": str(PAGE), "continue": page.metadata.next})
                found += page.items
        return [
            _read(one)
            for one in found
            if DOMAIN_LABEL in one.metadata.labels or RECORD in one.metadata.annotations
        ]

    def write(
        self, changes: Sequence[tuple[Hpa, Pair | None]], allowed: Callable[[], bool]
    ) -> list[Hpa | ApiError | None]:
        """Set bounds in this order, for as long as that is `allowed`. No bounds means the owner's.

        Each result is the HPA as it then is, an error, or None if it was put off or overtaken by an edit.
        """
        halted = False

        def one(hpa: Hpa, bounds: Pair | None) -> Hpa | ApiError | None:
            nonlocal halted
            try:
                return self._set(hpa, bounds, lambda: not halted and allowed())
            except ApiError as error:
                halted |= error.status == 0  # the rest would each wait out the timeout too
                return None if error.status == GONE else error

        with ThreadPoolExecutor(WORKERS) as pool:
            try:
                return list(pool.map(lambda change: one(*change), changes))
            finally:
                halted = True

    def restore(self, found: Sequence[Hpa], allowed: Callable[[], bool]) -> tuple[list[Hpa], list[ApiError]]:
        """Hand back those of `found` that carry our bounds, the most lowered ceilings first."""
        ours = sorted(
            (hpa for hpa in found if hpa.held_by(self.lease)), key=lambda hpa: hpa.bounds[1] - hpa.owners[1]
        )
        results = self.write([(hpa, None) for hpa in ours], allowed)
        return [r for r in results if isinstance(r, Hpa)], [r for r in results if isinstance(r, ApiError)]

    def _set(self, hpa: Hpa, bounds: Pair | None, allowed: Callable[[], bool]) -> Hpa | None:
        failure = None
        for _ in range(_TRIES):
            while allowed() and time.monotonic() < self._api.throttled_until_s:
                time.sleep(0.05)
            if not allowed():
                break
            try:
                return _read(self._api.patch(hpa.path, _Object, self._patch(hpa, bounds or hpa.owners)))
            except ApiError as error:
                if (failure := error).status not in (CONFLICT, THROTTLED):
                    raise
            if failure.status == CONFLICT:  # mostly the HPA controller, writing its status
                before, hpa = hpa, _read(self._api.get(hpa.path, _Object))
                ours = hpa.held_by(self.lease)
                untouched = hpa.terms == before.terms and not (hpa.edited or hpa.unreadable)
                if not (untouched and (ours or hpa.record is None) if bounds else ours):
                    return None
        if failure:
            raise failure
        return None

    def _patch(self, hpa: Hpa, bounds: Pair) -> dict[str, Any]:
        if not _nested(bounds, hpa.owners):
            raise RuntimeError(f"{bounds} is outside the bounds that the owner of {hpa.key} gave.")
        record = Record(
            format=FORMAT, lease=self.lease, original=hpa.owners, written=bounds, applied=hpa.applied
        )
        text = None if bounds == hpa.owners else msgspec.json.encode(record).decode()
        return {
            "metadata": {"resourceVersion": hpa.version, "annotations": {RECORD: text}},
            "spec": dict(zip(_FIELDS, bounds, strict=True)),
        }
