"""Which entries of a folder belong to the project."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .ignoring import RuleFile, Rules, is_ignored, read_rules

Grounds = tuple[int, Rules, frozenset[str]]
"""What a listing depends on: the folder's ctime, outer ignore rules, and names never ignored."""

HIDERS = (".gitignore", "CACHEDIR.TAG")
"""Files that can hide others from a snapshot.

In a folder with tracked files they are always in the snapshot, even if they ignore themselves, so
that adding one counts as a change.
"""


class Listing(NamedTuple):
    grounds: Grounds
    own_rules: RuleFile | None
    files: list[str]
    """Includes symbolic links, which are never followed."""
    folders: list[tuple[str, Rules]]
    skipped: list[str]


class Lister:
    def __init__(self, hidden: Sequence[Path]) -> None:
        self._hidden = {str(folder) for folder in hidden}

    def list(self, descriptor: int, place: str, grounds: Grounds, known: Listing | None) -> Listing:
        """`place` is the folder's absolute path, with a slash at its end."""
        stamp, rules, kept = grounds
        same = known and stamp > 0 and known.grounds == grounds
        if known and same and (not known.own_rules or known.own_rules == _own_rules(place)):
            return known
        with os.scandir(descriptor) as found:
            entries = {entry.name: entry for entry in found}
        own = _own_rules(place) if ".gitignore" in entries else None
        if ".git" in entries and place != rules[0].base:  # Outer rules stop at a submodule.
            rules = rules[:1]
        rules = (*rules, own) if own else rules
        if "CACHEDIR.TAG" in entries:
            rules = (*rules, RuleFile(place, "*"))

        listing = Listing(grounds, own, [], [], [])
        for name, entry in sorted(entries.items()):
            if name == ".git":
                if entry.is_dir(follow_symlinks=False):
                    listing.files.append(".git/info/exclude")
                listing.skipped.append(name)
                continue
            if entry.is_dir(follow_symlinks=False):
                inner = f"{place}{name}/"
                if place + name in self._hidden:
                    continue
                if not is_ignored(rules, inner):
                    listing.folders.append((name, rules))
                elif name in kept:
                    listing.folders.append((name, (*rules, RuleFile(inner, "*"))))
                else:
                    listing.skipped.append(name)
            elif name in kept or (kept and name in HIDERS) or not is_ignored(rules, place + name):
                listing.files.append(name)
            else:
                listing.skipped.append(name)
        return listing


def _own_rules(place: str) -> RuleFile:
    return read_rules(place, Path(place, ".gitignore"))
