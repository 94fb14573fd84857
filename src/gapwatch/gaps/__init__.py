"""The gap between the reward and the outcome that it stands for. See docs/gaps.md.

panel     rows -> series laid along a line of ticks
fit       regressions on the changes between ticks, with clustered errors
search    which metrics the reward goes with, and at which lags
parting   from when the reward rose while the outcome fell
faults    rewards and components that carry no signal
"""
