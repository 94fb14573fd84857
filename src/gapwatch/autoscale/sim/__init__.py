"""A simulated cluster. docs/autoscale-simulator.md says what it models and what it leaves out."""
