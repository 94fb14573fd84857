"""How long each stage trains, and on how many held-out episodes it is judged."""

from typing import Annotated, Literal

from msgspec import Meta

from gapwatch.autoscale.cluster import Section
from gapwatch.autoscale.sim.scenarios import ADVERSARIAL, MEASURED

Amount = Annotated[int, Meta(ge=0, le=100_000)]
Some = Annotated[int, Meta(ge=1, le=100_000)]
Minutes = Annotated[int, Meta(ge=5, le=1440)]
Days = Annotated[int, Meta(ge=3, le=3650)]


class Forecasting(Section, frozen=True, kw_only=True):
    model: Literal["boosted", "tft", "smoothing"] = "boosted"
    days: Days = 60
    held_out_days: Days = 120


class Stage(Section, frozen=True, kw_only=True):
    episodes: Some  # held out, for the gate
    scenarios: Annotated[tuple[str, ...], Meta(min_length=1)] = ("ordinary", "surge")  # of those episodes
    minutes: Minutes = 60
    also_trained_on: tuple[str, ...] = ()
    largest_of: Annotated[int, Meta(ge=1, le=100)] = 1  # training plays the largest spike of so many drawn
    soldier_updates: Amount = 0
    commander_updates: Amount = 0


class Plan(Section, frozen=True, kw_only=True):
    top: Annotated[int, Meta(ge=1, le=200)] = 20
    simulators: Annotated[int, Meta(ge=1, le=256)] = 8  # that an update draws on
    validation_episodes: Some = 48
    forecaster: Forecasting = Forecasting()
    soldiers: Stage = Stage(episodes=110, soldier_updates=60)
    commander: Stage = Stage(
        episodes=130,
        scenarios=("surge", "sale"),
        minutes=MEASURED,
        also_trained_on=ADVERSARIAL,
        largest_of=3,
        commander_updates=40,
    )
    joint: Stage = Stage(
        episodes=900,
        scenarios=ADVERSARIAL,
        minutes=MEASURED,
        largest_of=3,
        soldier_updates=40,
        commander_updates=50,
    )
    shadow: Stage = Stage(episodes=110)
    canary: Stage = Stage(episodes=120)
