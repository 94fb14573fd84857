"""Tell an audit folder from a run, since most commands take one and some take either."""

import os
from pathlib import Path
from typing import Any

from gapwatch.audit.folder import INDEX
from gapwatch.errors import InputError

Place = str | os.PathLike[str]


def audit_at(run: Any) -> Path | None:
    """The folder, if `run` is the path of an audit."""
    folder = Path(run).expanduser() if isinstance(run, str | os.PathLike) else None
    return folder if folder and (folder / INDEX).is_file() else None


def only_audit(place: Place) -> Path:
    if folder := audit_at(place):
        return folder
    if Path(place).expanduser().exists():
        raise InputError(
            f"{place} is not an audit folder. If it is a run, `gapwatch scan {place}` makes one, "
            "named gapwatch-audit."
        )
    raise InputError(
        f"{place}: there is no such audit folder. Check the path, or make one with `gapwatch scan RUN`."
    )
