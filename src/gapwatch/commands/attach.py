"""Audit a TRL trainer as it trains."""

import inspect
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gapwatch.errors import InputError
from gapwatch.features.custom import compile_rules
from gapwatch.gates import load
from gapwatch.live.hooks import hooks
from gapwatch.live.monitor import Monitor
from gapwatch.readers.columns import check_roles

if TYPE_CHECKING:
    from gapwatch.live.trl import Callback


def attach(
    trainer: Any, out: str | os.PathLike[str] | None = None, *, stop_on_fail: bool = False, **options: Any
) -> "Callback":
    """Add a callback to a `GRPOTrainer` or `RLOOTrainer` that audits every batch it trains on.

    A mistake in the arguments or the gate file raises here. Once training has begun, a fault is only logged.

    Args:
        trainer: The trainer, before `train()`. Call this on every process.
        out: The audit folder. By default, `gapwatch-audit` in the trainer's `output_dir`.
        stop_on_fail: End training when a gate fails.
        options: As for `Monitor`, such as `gates="gates.toml"`.
    """
    from gapwatch.live.trl import Callback

    inspect.signature(Monitor).bind(out, **options)
    check_roles(options.get("columns") or {})
    compile_rules(options.get("features") or {})
    hooks(options.get("command"), options.get("webhook"))
    if options.get("gates") is not None:
        load(options["gates"])
    elif stop_on_fail:
        raise InputError('stop_on_fail needs gates to judge. Add gates="gates.toml".')
    folder = Path(trainer.args.output_dir, "gapwatch-audit") if out is None else Path(out)
    callback = Callback(trainer, folder, stop_on_fail, options)
    trainer.add_callback(callback)
    return callback
