"""One module for each trainer whose logs are more than a plain table."""
