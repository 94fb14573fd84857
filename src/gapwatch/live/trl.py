"""A callback for TRL's GRPO and RLOO trainers. Importing this module loads torch."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
import torch
from transformers import TrainerCallback

from gapwatch.errors import GapwatchError
from gapwatch.live.monitor import Monitor
from gapwatch.readers.buffers import GROUP, TOTAL
from gapwatch.readers.frames import from_columns
from gapwatch.report.text import one_line

log = logging.getLogger("gapwatch")


class Callback(TrainerCallback):  # type: ignore[misc]
    """Hands each training batch to a `Monitor`, which is `monitor` on the main process."""

    _open: ClassVar[dict[Path, Monitor]] = {}
    """A trainer that crashes tells no callback, so the next one in this process closes its monitor."""

    def __init__(self, trainer: Any, out: Path, stop_on_fail: bool, options: Mapping[str, Any]) -> None:
        self.monitor: Monitor | None = None
        self._trainer, self._out, self._stop_on_fail, self._options = trainer, out, stop_on_fail, options
        self._batches: list[pl.DataFrame] = []
        self._buffer_id = self._groups = 0
        self._faults: set[str] = set()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.monitor, self._batches = None, []
        if not state.is_world_process_zero:
            return
        place = self._out.resolve()
        with self._guarded():
            if place in self._open:
                self._open.pop(place).close()
        with self._guarded():
            roles = {"prompt": "prompt", "response": "completion", "reward": TOTAL, "group": GROUP}
            options = {
                "name": args.output_dir,
                "components": self._trainer.reward_func_names,
                **self._options,
                "columns": roles | dict(self._options.get("columns") or {}),
            }
            self._buffer_id = id(self._trainer._buffered_inputs)
            self.monitor = self._open[place] = Monitor(self._out, **options)

    def on_substep_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.monitor is None:
            return
        with self._guarded():
            # Only generating for training replaces the buffer, and the new one is made while the old one
            # lives, so their ids differ. The logs alone would also show repeats and evaluation batches.
            if (found := id(self._trainer._buffered_inputs)) != self._buffer_id:
                self._buffer_id = found
                self._batches.append(self._batch())

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.on_substep_end(args, state, control)
        failed = False
        if self.monitor is not None:
            batches, self._batches = self._batches, []
            with self._guarded():
                if batches:
                    self.monitor.update(pl.concat(batches, how="diagonal_relaxed"), state.global_step)
            failed = self.monitor.failed
        if self._stop_on_fail and self._on_any_process(failed):
            control.should_training_stop = True
            if failed:
                log.warning("gapwatch: a gate failed, so training stops at step %d.", state.global_step)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.monitor is not None:
            with self._guarded():
                self.monitor.refresh()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.monitor is not None:
            with self._guarded():
                self._open.pop(self._out.resolve(), None)
                self.monitor.close()
                log.warning("gapwatch: the report is %s", self._out / "report.html")

    def _batch(self) -> pl.DataFrame:
        trainer, logs = self._trainer, self._trainer._logs
        rows, size = len(logs["prompt"]), trainer.num_generations
        scores = {name: list(logs["rewards"][name]) for name in trainer.reward_func_names}
        weights = trainer.reward_weights.tolist()
        totals = []
        for row in zip(*(scores[name] for name in trainer.reward_func_names), strict=True):
            terms = [w * score for w, score in zip(weights, row, strict=True) if not math.isnan(score)]
            totals.append(sum(terms) if terms else None)
        table = {name: list(values) for name, values in logs.get("extra", {}).items() if len(values) == rows}
        table |= scores | {name: list(logs[name]) for name in ("prompt", "completion")}
        table |= {TOTAL: totals, GROUP: [self._groups + row // size for row in range(rows)]}
        self._groups += rows
        return from_columns(table.items())

    def _on_any_process(self, flag: bool) -> bool:
        """Every process must get here at every step, or the others would wait for it forever."""
        accelerator = self._trainer.accelerator
        if accelerator.num_processes == 1:
            return flag
        return bool(accelerator.reduce(torch.tensor(float(flag), device=accelerator.device), "sum").item())

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (Exception, pl.exceptions.PanicException) as error:
            if (kind := type(error).__name__) not in self._faults:
                self._faults.add(kind)
                log.warning(
                    "gapwatch: %s: %s Training goes on, but the audit and its gates may miss steps.",
                    kind,
                    one_line(str(error)),
                    exc_info=not isinstance(error, GapwatchError | OSError),
                )
