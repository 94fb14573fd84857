"""Find what an RL policy started doing, when, and whether the reward pays for it."""
