"""Raise alerts one step at a time, at one false-alarm level for the whole run."""
