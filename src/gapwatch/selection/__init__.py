"""Choose which rollouts to check, and say what the results show."""
