"""Proposes an ally.toml, from the commands of a project's CI and then from its manifests."""
