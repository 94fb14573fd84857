"""Back to plain HPA."""

from msgspec import Struct

from gapwatch.autoscale.kube.api import ApiError
from gapwatch.autoscale.kube.ballast import Ballast
from gapwatch.autoscale.kube.hpas import UNREADABLE, Hpa, Hpas
from gapwatch.autoscale.kube.notices import log


class Handback(Struct, frozen=True, kw_only=True):
    restored: list[str]  # namespace/name
    problems: list[str]  # empty when nothing of ours is left in the cluster


def hand_back(hpas: Hpas, ballast: Ballast | None) -> Handback:
    """Restore every owner's bounds and let the warm nodes go. Both are safe to do at any time."""
    restored: list[Hpa] = []
    problems: list[str] = []
    try:
        found = hpas.survey()
        restored, errors = hpas.restore(found, lambda: True)
        problems += map(str, errors)
        problems += [f"{hpa.key}: {UNREADABLE}." for hpa in found if hpa.unreadable]
    except ApiError as error:
        problems.append(str(error))
    for hpa in restored:
        log.info("Restored %s to %d-%d.", hpa.key, *hpa.bounds)
    try:
        if ballast and ballast.release():
            log.info("Released the ballast.")
    except ApiError as error:
        problems.append(str(error))
    return Handback(restored=[hpa.key for hpa in restored], problems=list(dict.fromkeys(problems)))
