"""Turn text into features, without being told what to look for and without running it."""
