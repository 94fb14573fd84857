"""Ways to get a verdict on a rollout, and the ledger that keeps each one."""
