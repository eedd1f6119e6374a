"""One adapter for each protocol that a CLI speaks."""
