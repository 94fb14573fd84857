"""Which HPAs are managed, and why the others are not."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapwatch.autoscale.cluster import MOST_GROUPS, Cluster, Fleet
from gapwatch.autoscale.kube.hpas import DOMAIN_LABEL, UNREADABLE, Hpa


@dataclass(frozen=True)
class Roster:
    """The managed HPAs, in the order of the fleet's axis A."""

    cluster: Cluster
    hpas: list[Hpa]
    requests: list[float]  # cores a pod
    skipped: dict[str, str]  # namespace/name -> why

    @property
    def terms(self) -> list[object]:
        """While these stay the same, so does the fleet."""
        return [*(hpa.terms for hpa in self.hpas), *self.requests]

    @cached_property
    def workloads(self) -> dict[str, list[str]]:
        """Those of each domain that has any."""
        found: dict[str, list[str]] = {}
        for hpa in self.hpas:
            found.setdefault(str(hpa.domain), []).append(hpa.workload)
        return found

    def fleet(self) -> Fleet:
        names = self.cluster.names
        groups = {name: sorted({hpa.group for hpa in self.hpas if hpa.domain == name}) for name in names}
        rows = [
            (names.index(str(hpa.domain)), groups[str(hpa.domain)].index(hpa.group), *hpa.owners)
            for hpa in self.hpas
        ]
        domain_A, group_A, least_A, most_A = np.array(rows, np.int64).T.copy()
        group_A = np.minimum(group_A, MOST_GROUPS - 1)
        return Fleet(self.cluster, domain_A, group_A, np.array(self.requests), least_A, most_A)


def enrol(found: Sequence[Hpa], cluster: Cluster, requests: Mapping[str, float], lease: str) -> Roster:
    names, labelled = cluster.names, [hpa for hpa in found if hpa.domain is not None]
    scalers = Counter(hpa.workload for hpa in labelled)

    def objection(hpa: Hpa) -> str | None:
        if hpa.unreadable:
            return UNREADABLE
        if hpa.record and not hpa.held_by(lease):
            return f"it carries the bounds of the controller with the Lease {hpa.record.lease}"
        if hpa.domain not in names:
            return f"its {DOMAIN_LABEL} is {hpa.domain!r}, and the cluster file has {', '.join(names)}"
        if hpa.run_by:
            return f"a {hpa.run_by} controls it, and would undo our bounds"
        if scalers[hpa.workload] > 1:
            return "another HPA scales the same workload"
        if hpa.owners[0] < 1:
            return "it may scale to zero"
        if hpa.workload not in requests:
            return "the query `cpu_request` has nothing for its workload"
        return None

    skipped = {hpa.key: why for hpa in labelled if (why := objection(hpa))}
    hpas = sorted(
        (hpa for hpa in labelled if hpa.key not in skipped),
        key=lambda hpa: (names.index(str(hpa.domain)), hpa.key),
    )
    return Roster(cluster, hpas, [requests[hpa.workload] for hpa in hpas], skipped)
