"""The six stages. Each advances only if its sealed gate passes on held-out episodes."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from dataclasses import replace as changed
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from gapwatch import gates
from gapwatch.autoscale import forecasting
from gapwatch.autoscale.cluster import Cluster
from gapwatch.autoscale.learning import ppo
from gapwatch.autoscale.learning.checkpoint import About, Checkpoint, load
from gapwatch.autoscale.learning.envs import Setting
from gapwatch.autoscale.learning.plan import Plan, Stage
from gapwatch.autoscale.learning.trials import Rows, forecast_trial, trial
from gapwatch.autoscale.learning.validation import Validation, keep
from gapwatch.autoscale.learning.workshop import STAGES, Progress, Workshop, digest
from gapwatch.autoscale.sim.logs import TERMS
from gapwatch.autoscale.sim.scenarios import history
from gapwatch.commands.checking import publish
from gapwatch.commands.gate import gate
from gapwatch.commands.scan import scan
from gapwatch.findings import Gap, GapSearch
from gapwatch.progress import progress_bar
from gapwatch.rulings import Ruling
from gapwatch.verdicts import Verdict

FORECAST_NOISE = 0.05, 0.15
Item = TypeVar("Item")
_log = logging.getLogger("gapwatch")


class StageResult(Struct, frozen=True, kw_only=True):
    name: str
    verdict: Verdict
    reused: bool  # nothing that it rests on had changed, so it was only judged again
    ruling: Ruling
    gaps: list[Gap]
    gap_search: GapSearch | None
    notes: list[str]
    checkpoint: str
    report: str


def _shown(items: Iterable[Item], total: int, unit: str) -> Iterator[Item]:
    bar = progress_bar([1] * total, total, unit)
    for number, (item, _) in enumerate(zip(items, bar, strict=True), 1):
        if "episodes" in unit and total >= 40 and number * 4 // total > (number - 1) * 4 // total:
            _log.info("Played %d of %d %s.", number, total, unit)
        yield item


def _updates(stage: Stage) -> dict[str, int]:
    """The levels that a stage trains, in order."""
    counts = {"soldiers": stage.soldier_updates, "commander": stage.commander_updates}
    return {level: count for level, count in counts.items() if count}


@dataclass
class Curriculum:
    workshop: Workshop
    cluster: Cluster
    plan: Plan
    about: About
    workers: int = 1

    def stages(self) -> Iterator[StageResult]:
        """Train and judge each stage in turn, until one does not pass."""
        checkpoint, inputs = Checkpoint(self.about, forecasting.smoothing()), dict[str, str]()
        cluster = replace(self.cluster, hpa_tuned=type(self.cluster.hpa_tuned)())
        for name in STAGES:
            _log.warning("Stage %d of %d: %s", STAGES.index(name) + 1, len(STAGES), name)
            if name == "forecaster":
                part = self.plan.forecaster
                inputs[name] = digest(cluster.domains, part.model, part.days)
            else:
                # The Soldiers never see a forecast, so a new forecaster leaves them as they are.
                earlier = [] if name == "soldiers" else list(inputs.values())
                sizes = self.plan.top, self.plan.simulators, self.plan.validation_episodes
                lessons = replace(getattr(self.plan, name), episodes=1)
                levels = [
                    repr(ppo.LEVELS[level]) for level in _updates(lessons)
                ]  # rewards and PPO's settings
                inputs[name] = digest(earlier, cluster, self.about.seed, sizes, lessons, levels)
            progress = self.workshop.progress(name, inputs[name])
            reused = progress.trial == digest(getattr(self.plan, name))
            checkpoint = self._train(name, checkpoint, progress)
            result = self._judge(name, checkpoint, progress, reused)
            if result.verdict is Verdict.PASS:
                about = replace(checkpoint.about, passed=[*checkpoint.about.passed, name])
                checkpoint = changed(checkpoint, about=about)
            yield result
            if result.verdict is not Verdict.PASS:
                return
        checkpoint.save(self.workshop.folder / "checkpoint.safetensors")

    def _train(self, name: str, checkpoint: Checkpoint, progress: Progress) -> Checkpoint:
        path = self.workshop.path(name, "checkpoint.safetensors")
        if progress.lessons:
            saved = load(path, self.cluster)
            own = {"forecaster": saved.forecaster} if name == "forecaster" else {"weights": saved.weights}
            checkpoint = changed(checkpoint, **own)
        lessons = self._lessons(name, progress)
        for lesson in lessons[progress.lessons :]:
            checkpoint = lesson(checkpoint)
            checkpoint.save(path)
            progress.lessons += 1
            self.workshop.save()
        checkpoint.save(path)
        for draft in path.parent.glob("draft-*.safetensors"):
            draft.unlink()
        return checkpoint

    def _lessons(self, name: str, progress: Progress) -> list[Callable[[Checkpoint], Checkpoint]]:
        if name == "forecaster":
            part = self.plan.forecaster
            return [
                lambda old: changed(
                    old, forecaster=forecasting.fit(history(self.cluster, part.days), part.model)
                )
            ]
        updates = _updates(getattr(self.plan, name))
        return [partial(self._learn, name, level, count, progress) for level, count in updates.items()]

    def _setting(self, name: str, checkpoint: Checkpoint, *, held_out: bool) -> Setting:
        stage: Stage = getattr(self.plan, name)
        return Setting(
            cluster=self.cluster,
            scenarios=stage.scenarios if held_out else stage.scenarios + stage.also_trained_on,
            forecaster=checkpoint.forecaster,
            actors=checkpoint.actors,
            minutes=stage.minutes,
            held_out=held_out,
            fixed_budgets=name == "soldiers",
            forecast_noise=FORECAST_NOISE if name == "joint" and not held_out else (0, 0),
            largest_of=1 if held_out else stage.largest_of,
        )

    def _learn(
        self, name: str, level: str, updates: int, progress: Progress, before: Checkpoint
    ) -> Checkpoint:
        """Train one level with the other frozen, and keep as much of that as validation bears out."""
        # The draft carries its own place, so a kill can never leave weights and count apart.
        mark = digest(progress.inputs, level)
        draft = self.workshop.path(name, f"draft-{level}-{mark[:16]}.safetensors")
        after = load(draft, self.cluster) if draft.exists() else before
        network, done = after.network(level), after.about.updates
        learning = ppo.improve(
            self._level(level),
            network,
            self._setting(name, before, held_out=False),
            range(done, updates),
            int(mark[:8], 16),
            eased=level not in before.weights,
        )
        for update, gain in enumerate(_shown(learning, updates - done, f"{level} updates"), done + 1):
            weights = {key: tensor.numpy().copy() for key, tensor in network.state_dict().items()}
            about = replace(before.about, updates=update)
            after = changed(before, about=about, weights={**before.weights, level: weights})
            after.save(draft)
            _log.info(
                "%s update %d of %d: %+.5f a step over the rule, while exploring",
                level,
                update,
                updates,
                gain,
            )
        kept, note = keep(level, before, after.weights[level], partial(self._validate, name))
        progress.notes.append(note)
        return kept

    def _level(self, name: str) -> ppo.Level:
        """With the plan's simulators, and a batch that divides what they collect."""
        level, agents = ppo.LEVELS[name], len(self.cluster.domains) if name == "soldiers" else 1
        collected = level.steps * self.plan.simulators * agents
        batch = next(size for size in range(level.batch, 0, -1) if collected % size == 0)
        return changed(level, simulators=self.plan.simulators, batch=batch)

    def _validate(self, name: str, checkpoint: Checkpoint) -> Validation:
        episodes = self.plan.validation_episodes
        setting = changed(self._setting(name, checkpoint, held_out=False), forecast_noise=(0, 0))
        played = list(_shown(trial(setting, episodes, workers=self.workers), episodes, "validation episodes"))
        return Validation(
            float(np.mean([rows.rewarded["reward"].to_numpy().mean() for rows in played])),
            sum(int((~rows.gated["met_slo"]).sum()) for rows in played),
            -sum(float(rows.rewarded["thrash_term"].to_numpy().sum()) for rows in played),
        )

    def _judge(self, name: str, checkpoint: Checkpoint, progress: Progress, reused: bool) -> StageResult:
        paths = [self.workshop.path(name, f"{table}.parquet") for table in Rows._fields]
        part = getattr(self.plan, name)
        if not (reused and all(path.exists() for path in paths)):
            if name == "forecaster":
                played = [forecast_trial(checkpoint.forecaster, self.cluster, part.held_out_days)]
            else:
                setting = self._setting(name, checkpoint, held_out=True)
                episodes = trial(setting, part.episodes, name, self.workers)
                played = list(_shown(episodes, part.episodes, "held-out episodes"))
            progress.trial = ""
            self.workshop.save()
            for path, frames in zip(paths, zip(*played, strict=True), strict=True):
                pl.concat(frames).write_parquet(path)
            progress.trial = digest(part)
            self.workshop.save()
        ruling = gate(paths[0], self.workshop.gates(name), began=self.workshop.began)
        folder = self.workshop.path(name, "audit")
        audit = scan(
            paths[1], folder, columns={"outcome": "outcome"}, terms=() if name == "forecaster" else TERMS
        )
        publish(folder, "ruling", ruling)
        notes = list(progress.notes)
        if (seal := gates.load(ruling.file).seal) and seal.replaces:
            notes.append(
                f"This stage's gates were changed after the run began, on {seal.sealed_at:%Y-%m-%d}."
            )
        if name == "forecaster" and checkpoint.forecaster.reason:
            notes.append(f"Forecasts are by exponential smoothing. {checkpoint.forecaster.reason}")
        return StageResult(
            name=name,
            verdict=ruling.verdict,
            reused=reused,
            ruling=ruling,
            gaps=audit.gaps,
            gap_search=audit.gap_search,
            notes=notes,
            checkpoint=str(self.workshop.path(name, "checkpoint.safetensors")),
            report=str(folder / "report.html"),
        )
