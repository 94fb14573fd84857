"""The functions behind `gapwatch autoscale`."""
