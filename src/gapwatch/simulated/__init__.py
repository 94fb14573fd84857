"""The small simulated run behind `gapwatch demo`."""

from gapwatch.simulated.training import write_run

__all__ = ["write_run"]
