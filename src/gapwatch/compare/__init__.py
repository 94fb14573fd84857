"""Compare two runs, or two ranges of steps. docs/diff.md gives the method.

sides      read both into one table
matching   prompt groups -> matched sets, and the test between them
tally      that test's sums for every feature at once
habits     the features that differ, grouped as a scan groups them
conclude   the result
"""
