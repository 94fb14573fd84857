"""Parse the command line, call the function of the same name, print, and choose the exit code."""
