"""Runs one step of a turn in an external harness, from start to end."""
