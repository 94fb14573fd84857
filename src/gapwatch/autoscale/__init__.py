"""A forecasting, learning autoscaler for Kubernetes. It needs the `autoscale` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gapwatch.errors import GapwatchError

if TYPE_CHECKING:
    from gapwatch.autoscale.commands.evaluate import evaluate
    from gapwatch.autoscale.commands.forecast import forecast
    from gapwatch.autoscale.commands.run import run
    from gapwatch.autoscale.commands.train import train
    from gapwatch.autoscale.commands.watchdog import watchdog

__all__ = [
    "evaluate",
    "forecast",
    "run",
    "train",
    "watchdog",
]

EXTRA_MODULES = (
    "gymnasium",
    "joblib",
    "kubernetes",
    "lightgbm",
    "safetensors",
    "scipy",
    "stable_baselines3",
    "torch",
    "urllib3",
    "yaml",
)


def __getattr__(name: str) -> Any:
    """Import a command on first use, so that `--help` waits for nothing and a missing extra is named."""
    if name not in __all__:
        raise AttributeError(f"module 'gapwatch.autoscale' has no attribute {name!r}")
    try:
        return getattr(import_module(f"gapwatch.autoscale.commands.{name}"), name)
    except ModuleNotFoundError as error:
        if (package := (error.name or "").partition(".")[0]) not in EXTRA_MODULES:
            raise
        raise GapwatchError(
            f"The autoscaler needs {package}. Install it with: pip install 'gapwatch[autoscale]'"
        ) from None


def __dir__() -> list[str]:
    return __all__
