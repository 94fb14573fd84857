"""Controllers compared on the same simulated episodes.

matches         one controller on one episode, as a worker process plays it
results         their figures brought together, with intervals
tables, page    the terminal's summary and report.html
folder          what is saved
"""
