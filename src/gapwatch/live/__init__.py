"""Audit a run while it trains.

monitor, trl, follow   where steps come from: a training loop, TRL's trainer, or files that grow
auditor                what they all feed: it keeps the audit folder current, and judges gates
journal                the pipeline, made able to go back to an earlier step
news, outbox, hooks    what is worth saying, saying it once, and sending it elsewhere
"""
