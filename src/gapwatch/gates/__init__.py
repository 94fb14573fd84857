"""Hold a run to thresholds that were written down before it. docs/gates.md gives the rules.

spec, sealing       the gate file and its seal
table, scope        the run's columns by name; the rows and slices that a gate covers
levels, durations   readings of a mean, rate or quantile; of how long a value stays out of band
audits              gates on what `scan` and `verify` found
judging             from readings to verdicts
"""

from gapwatch.gates.judging import judge
from gapwatch.gates.sealing import GateFile, load, seal
from gapwatch.gates.spec import Gate

__all__ = ["Gate", "GateFile", "judge", "load", "seal"]
