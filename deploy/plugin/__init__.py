"""The DSH plugin. It is a Python package only so that the wheel carries it."""
