"""Reads the commands that a project's GitHub Actions workflows run."""
