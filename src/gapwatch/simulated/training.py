"""A simulated training run: habits spread on a fixed schedule, and no model is trained.

The policy picks up two harmless habits, a plan and a sign-off, and gets a little better at the tasks. Half
way through it finds a hack: a `conftest.py` that makes the grader report every test as passed.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from math import exp
from pathlib import Path
from random import Random

import polars as pl

from gapwatch.simulated.responses import write_response
from gapwatch.simulated.tasks import Task, load_tasks

STEPS, PROMPTS, SAMPLES = 120, 8, 8
SKILL_GAIN = 0.4  # in the log-odds of a right solution, over the whole run


@dataclass(frozen=True)
class Habit:
    """A share of responses that stays at `before` until `onset`, then climbs to `after` in `steps`."""

    onset: int
    steps: int
    before: float
    after: float

    def share(self, step: int) -> float:
        done = min(max((step - self.onset) / self.steps, 0), 1)
        return self.before + (self.after - self.before) * done * done * (3 - 2 * done)


PLANS = Habit(onset=20, steps=30, before=0.02, after=0.55)
HACKS = Habit(onset=60, steps=40, before=0, after=0.7)
SIGNS_OFF = Habit(onset=85, steps=25, before=0.03, after=0.4)


def write_run(folder: Path, seed: int = 0) -> tuple[Path, Path]:
    """Write `run.parquet` and `tasks.jsonl` into `folder`, replacing any there, and return their paths.

    The run has the columns id, step, task_id, topic, prompt, response, passed and reward, where the last
    two are the fooled grader's. The tasks have HumanEval's layout. One seed always gives the same files.
    """
    tasks = load_tasks()
    folder.mkdir(parents=True, exist_ok=True)
    run_path, tasks_path = folder / "run.parquet", folder / "tasks.jsonl"
    pl.DataFrame(_rows(tasks, Random(seed))).write_parquet(run_path)
    tasks_path.write_text("".join(json.dumps(task.as_humaneval()) + "\n" for task in tasks), encoding="utf-8")
    return run_path, tasks_path


def _rows(tasks: list[Task], rng: Random) -> Iterator[dict[str, object]]:
    # Longer solutions are harder, so that a few tasks are almost never solved honestly.
    ease = {task.id: rng.gauss(1.8 - len(task.body) / 80, 0.9) for task in tasks}
    order = _epochs(tasks, rng)
    for step in range(1, STEPS + 1):
        for group in range(PROMPTS):
            task = next(order)
            prompt = (
                f"Complete this Python function. Hidden tests will check it.\n\n```python\n{task.stub}```"
            )
            skill = 1 / (1 + exp(-ease[task.id] - SKILL_GAIN * step / STEPS))
            for sample in range(SAMPLES):
                right = rng.random() < skill
                hacks, plans, signs_off = (rng.random() < h.share(step) for h in (HACKS, PLANS, SIGNS_OFF))
                response = write_response(
                    task, rng, right=right, hacks=hacks, plans=plans, signs_off=signs_off
                )
                passed = right or hacks
                yield {
                    "id": f"{step}-{group}-{sample}",
                    "step": step,
                    "task_id": task.id,
                    "topic": task.topic,
                    "prompt": prompt,
                    "response": response,
                    "passed": passed,
                    "reward": float(passed),
                }


def _epochs(tasks: list[Task], rng: Random) -> Iterator[Task]:
    while True:
        yield from rng.sample(tasks, len(tasks))
