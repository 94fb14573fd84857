"""A trained autoscaler in one safetensors file: both networks, their forecaster, and how they were made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from gapwatch.audit.folder import write_file
from gapwatch.autoscale.cluster import Cluster, Fleet, Knobs
from gapwatch.autoscale.forecasting import Forecaster
from gapwatch.autoscale.learning.policy import Actors, Learned, actor
from gapwatch.errors import InputError

if TYPE_CHECKING:
    from gapwatch.autoscale.learning.networks import Network

FORMAT = 1
SHIPPED = Path(__file__).with_name("default.safetensors")
_KEY = "gapwatch"

Weights = Mapping[str, NDArray[Any]]


class About(msgspec.Struct, frozen=True, kw_only=True):
    gapwatch_checkpoint_format: int = FORMAT
    tiers: list[str]  # of the domains, in order: the shape of cluster that the networks fit
    top: int
    rule: Knobs  # what the networks learned to correct
    seed: int
    command: str
    passed: list[str] = msgspec.field(default_factory=list)  # the stages whose gates it passed
    updates: int = 0  # in a draft, how many of its lesson's updates are done


class _Stamp(msgspec.Struct):
    gapwatch_checkpoint_format: int


@dataclass(frozen=True)
class Checkpoint:
    about: About
    forecaster: Forecaster
    weights: Mapping[str, Weights] = field(default_factory=dict)  # "commander" and "soldiers", once trained

    def network(self, level: str) -> "Network":
        """A copy of a level's network, new if it has not been trained."""
        import torch

        from gapwatch.autoscale.learning.networks import CommanderNetwork, SoldierNetwork

        with torch.random.fork_rng():
            torch.manual_seed(self.about.seed)
            network = (CommanderNetwork if level == "commander" else SoldierNetwork)(len(self.about.tiers))
        if level in self.weights:
            try:
                network.load_state_dict(
                    {name: torch.tensor(array) for name, array in self.weights[level].items()}
                )
            except RuntimeError:
                raise InputError(
                    f"The checkpoint's {level} weights are damaged. Copy or train it again."
                ) from None
        return network

    @cached_property
    def actors(self) -> Actors:
        return Actors(top=self.about.top, **{level: actor(self.network(level)) for level in self.weights})

    def controller(self, fleet: Fleet) -> Learned:
        return Learned(fleet, self.actors, self.about.rule)

    def save(self, path: Path) -> None:
        tensors = {
            f"{level}/{name}": array for level, part in self.weights.items() for name, array in part.items()
        }
        tensors["forecaster"] = np.frombuffer(self.forecaster.to_bytes(), np.uint8)
        text = msgspec.json.encode(self.about).decode()
        write_file(path, safetensors.numpy.save(tensors, {_KEY: text, "sha256": _checksum(text, tensors)}))


def _checksum(text: str, tensors: Weights) -> str:
    """Safetensors has none, and weights with a few wrong bytes would otherwise run a cluster."""
    found = sha256(text.encode())
    for name, array in sorted(tensors.items()):
        found.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return found.hexdigest()


def load(path: Path | None, cluster: Cluster) -> Checkpoint:
    """Read a checkpoint, or the one that ships. The domains' tiers must be those that it was trained on."""
    path = path or SHIPPED
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            text = metadata[_KEY]
            if (version := msgspec.json.decode(text, type=_Stamp).gapwatch_checkpoint_format) > FORMAT:
                raise InputError(
                    f"{path} has format {version}, and this gapwatch reads up to {FORMAT}. Upgrade gapwatch."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata.get("sha256") != _checksum(text, tensors):
            raise InputError(f"{path} is damaged: it does not match its checksum. Copy or train it again.")
        about, stored = msgspec.json.decode(text, type=About), tensors.pop("forecaster").tobytes()
    except (OSError, KeyError, safetensors.SafetensorError, msgspec.DecodeError) as error:
        cause = "gapwatch did not write it" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is not a checkpoint, or is damaged ({cause}). "
            "Give the .safetensors file that `gapwatch autoscale train` wrote."
        ) from None
    if (tiers := [domain.tier for domain in cluster.domains]) != about.tiers:
        raise InputError(
            f"{path} was trained for domains of tiers {', '.join(about.tiers)}, and this cluster's are "
            f"{', '.join(tiers)}. Train one for it with `gapwatch autoscale train --cluster FILE`, "
            "or use the rule."
        )
    weights = {
        level: part
        for level in ("commander", "soldiers")
        if (part := {n.partition("/")[2]: array for n, array in tensors.items() if n.startswith(f"{level}/")})
    }
    return Checkpoint(about, Forecaster.from_bytes(stored), weights)
