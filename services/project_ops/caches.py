"""Keeps the projects' package caches within their budget."""

import secrets
from pathlib import Path

from ..common.folders import delete_tree, tree_size

PAUSE_SECONDS = 3600
"""Between two measurings by any copy of Ally. A cache that was used within it is not deleted."""


def trim(caches: Path, max_bytes: int, now: float) -> None:
    """Keeps those that fit, the most recently used first."""
    stamp = caches / ".measured"
    if stamp.exists() and now - stamp.stat().st_mtime < PAUSE_SECONDS:
        return
    used = {folder: folder.stat().st_mtime for folder in caches.glob("[!.]*")}
    room = max_bytes
    for folder in sorted(used, key=lambda it: -used[it]):
        if (size := tree_size(folder)) <= room or now - folder.stat().st_mtime < PAUSE_SECONDS:
            room = max(0, room - size)
        else:  # Renamed first, since a cache that is half deleted would break installs.
            folder.rename(caches / f".evicted-{secrets.token_hex(4)}")
    for folder in caches.glob(".evicted-*"):
        delete_tree(folder)
    stamp.touch()
