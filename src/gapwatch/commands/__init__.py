"""The Python functions behind the commands. `gapwatch` exports them."""
