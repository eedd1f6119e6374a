"""Describes, finds and installs the CLIs and what they need."""
