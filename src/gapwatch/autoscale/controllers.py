"""The controllers, by name."""

import os
from pathlib import Path

from gapwatch.autoscale.cluster import Fleet
from gapwatch.autoscale.control.loop import Controller
from gapwatch.autoscale.control.rule import Rule
from gapwatch.errors import InputError

NAMES = ("rule", "learned")
DEFAULT = "rule"


def make_controller(name: str, fleet: Fleet, checkpoint: str | os.PathLike[str] | None = None) -> Controller:
    """`learned` reads `checkpoint`, or the one that ships."""
    if name not in NAMES:
        raise InputError(f"There is no controller {name!r}. Choose from {', '.join(NAMES)}.")
    if name == "rule":
        if checkpoint is not None:
            raise InputError(
                "The rule reads no checkpoint. Choose the controller `learned`, or leave it out."
            )
        return Rule(fleet)
    from gapwatch.autoscale.learning.checkpoint import load

    return load(None if checkpoint is None else Path(checkpoint), fleet.cluster).controller(fleet)
