"""The learned controller."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gapwatch.arrays import Floats
from gapwatch.autoscale.cluster import Fleet, Knobs
from gapwatch.autoscale.control.allocate import Wants
from gapwatch.autoscale.control.orders import Orders
from gapwatch.autoscale.control.picture import Picture
from gapwatch.autoscale.control.rule import Rule
from gapwatch.autoscale.learning.commander import Commander
from gapwatch.autoscale.learning.soldiers import TOP, Soldiers

if TYPE_CHECKING:
    from gapwatch.autoscale.learning.networks import Network

Actor = Callable[[Mapping[str, NDArray[np.float32]]], NDArray[Any]]
"""From a batch of views to a batch of actions."""


def actor(network: "Network") -> Actor:
    import torch

    def act(views: Mapping[str, NDArray[np.float32]]) -> NDArray[Any]:
        with torch.inference_mode():
            return np.asarray(
                network.act({name: torch.from_numpy(view) for name, view in views.items()}).numpy()
            )

    return act


@dataclass(frozen=True)
class Actors:
    """Where one is missing, the rule decides."""

    commander: Actor | None = None
    soldiers: Actor | None = None
    top: int = TOP


class Learned:
    def __init__(self, fleet: Fleet, actors: Actors, knobs: Knobs | None = None) -> None:
        self.actors, self.rule = actors, Rule(fleet, knobs)
        self.commander, self.soldiers = Commander(self.rule), Soldiers(fleet, actors.top)

    def command(self, picture: Picture, forecast_D4: Floats, previous: Orders | None) -> Orders:
        if self.actors.commander is None:
            return self.rule.command(picture, forecast_D4, previous)
        view = self.commander.see(picture, forecast_D4, previous).astype(np.float32)
        return self.commander.order(
            self.actors.commander({"domains": view[None]})[0], picture, forecast_D4, previous
        )

    def deploy(self, picture: Picture, orders: Orders) -> Wants:
        base = self.rule.deploy(picture, orders)
        if self.actors.soldiers is None:
            return base
        return self.soldiers.want(self.actors.soldiers(self.soldiers.see(picture, orders)._asdict()), base)
