"""The control loop, which is the same for a simulated cluster and a real one."""
