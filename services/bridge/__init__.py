"""Lets a CLI reach DSH's model over the HTTP wire that it speaks. See docs/bridge.md."""
