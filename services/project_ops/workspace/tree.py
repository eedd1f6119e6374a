"""Snapshots of a project's files: all that git tracks, and all else that is not ignored."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from ...common.errors import Refused, Unavailable
from ...common.peer import leaving
from .folder import Folder, Reader
from .ignoring import LITTER, RuleFile
from .listing import Lister, Listing
from .repository import Repository

MAX_ENTRIES = 500_000
NO_FOLDER = Folder()


def join(folder: str, name: str) -> str:
    """Paths are relative to the project's root, which is the empty one."""
    return f"{folder}/{name}" if folder else name


def printable(text: str) -> str:
    """A file's name need not be Unicode, but all that we send must be."""
    return text.encode(errors="replace").decode()


@dataclass(frozen=True)
class Snapshot:
    root: Path
    folders: dict[str, Folder]
    removed: dict[str, int]
    """When each file that an earlier snapshot had was deleted, in nanoseconds."""
    added: dict[str, int]
    """When each file that an earlier snapshot lacked was made."""
    skipped: set[str]
    """The files and folders that are there, and that it leaves out."""

    @cached_property
    def digest(self) -> bytes:
        return sha256(b"".join([folder.digest for folder in self.folders.values()])).digest()

    def hash_of(self, path: str) -> bytes | None:
        folder, _, name = path.rpartition("/")
        return self.folders.get(folder, NO_FOLDER).hashes.get(name)

    def changed_at(self, path: str) -> int:
        """When it was last changed, made or deleted. 0 if it was never seen."""
        folder, _, name = path.rpartition("/")
        return self.folders.get(folder, NO_FOLDER).changed.get(name) or self.removed.get(path, 0)

    def knows(self, path: str) -> bool:
        return path in self.folders or self.hash_of(path) is not None

    def paths(self) -> Iterator[str]:
        return (join(path, name) for path, folder in self.folders.items() for name in folder.hashes)

    def folders_with(self, name: str) -> list[str]:
        return [path for path, folder in self.folders.items() if name in folder.hashes]

    def changed_since(self, instant: int) -> Iterator[str]:
        for path, folder in self.folders.items():
            if folder.newest >= instant:
                yield from (join(path, n) for n, when in folder.changed.items() if when >= instant)
        yield from (path for path, when in self.removed.items() if when >= instant)

    def touched_since(self, instant: int) -> Iterator[str]:
        """Also files that were written with the content that they had."""
        for path, folder in self.folders.items():
            yield from (
                join(path, n) for n, stamp in folder.stamps.items() if abs(stamp) >= instant
            )


class Tree:
    """It blocks, and takes one call at a time."""

    def __init__(
        self, root: Path, hidden: Sequence[Path], always: Collection[str], git: str | None
    ) -> None:
        """Files at the root that are named in `always` count even if they are ignored."""
        self.repository: Repository | None = None
        self._root = root
        self._git = git
        self._lister = Lister(hidden)
        self._always = frozenset(always)
        self._listings: dict[str, Listing] = {}
        self._snapshot = Snapshot(root, {}, {}, {}, set())
        self._scanned = 0

    def scan(self) -> Snapshot:
        """Returns the same object for as long as no file is touched."""
        reader, known = Reader(self._scanned), self._snapshot.folders
        folders = dict(self._walk(reader, skipped := set[str]()))
        if folders != known or skipped != self._snapshot.skipped:
            removed, added = self._removed(folders), self._added(folders)
            self._snapshot = Snapshot(self._root, folders, removed, added, skipped)
        self._scanned = reader.began
        return self._snapshot

    def _walk(self, reader: Reader, skipped: set[str]) -> Iterator[tuple[str, Folder]]:
        self.repository = repository = self.repository or Repository.around(self._root, self._git)
        tracked, untracked = repository.tracked() if repository else {}, frozenset[str]()
        base = f"{str(self._root).rstrip('/')}/"
        pending = [
            ("", (RuleFile(base, LITTER), *(repository.outer_rules() if repository else ())))
        ]
        listings, entries = {}, 0
        # A worktree inside the project is a checkout of its own.
        apart = set(map(str, repository.other_checkouts())) if repository else set()
        while pending:
            path, rules = pending.pop()
            kept = tracked.get(path, untracked) | (untracked if path else self._always)
            if (descriptor := _open(base + path, required=bool(kept))) is None:
                skipped.add(path)
                continue
            try:
                place = f"{base}{path}/" if path else base
                stamp = reader.settled(os.fstat(descriptor).st_ctime_ns)
                listing = listings[path] = self._lister.list(
                    descriptor, place, (stamp, rules, kept), self._listings.get(path)
                )
                self._check(entries := entries + len(listing.files) + 1)
                known = self._snapshot.folders.get(path, NO_FOLDER)
                yield path, reader.read(descriptor, path, listing.files, known)
            finally:
                os.close(descriptor)
            skipped.update(join(path, name) for name in listing.skipped)
            for name, inner in listing.folders:
                if place + name in apart:
                    skipped.add(join(path, name))
                else:
                    pending.append((join(path, name), inner))
        self._listings = listings

    def _check(self, entries: int) -> None:
        if leaving.is_set():
            raise Unavailable("SERVICE_DOWN", "Ally is shutting down. Try again.")
        if entries > MAX_ENTRIES:
            raise Refused(
                "PROJECT_TOO_LARGE",
                f"{self._root} has over {MAX_ENTRIES:,} files and folders that are not ignored. "
                "Work in a project's own folder, or add its outputs to .gitignore.",
            )

    def _removed(self, folders: dict[str, Folder]) -> dict[str, int]:
        now, removed = Snapshot(self._root, folders, {}, {}, set()), dict(self._snapshot.removed)
        for path, before in self._snapshot.folders.items():
            after = folders.get(path, NO_FOLDER)
            if before is not after and (gone := before.hashes.keys() - after.hashes.keys()):
                # A deletion shows only in the ctime of the nearest folder that is left.
                left = next(filter(Path.exists, (self._root / path / "_").parents))
                when = max(left.lstat().st_ctime_ns, self._scanned)
                removed.update({join(path, name): when for name in gone})
        return {path: when for path, when in removed.items() if not now.hash_of(path)}

    def _added(self, folders: dict[str, Folder]) -> dict[str, int]:
        added, known = dict(self._snapshot.added), self._snapshot
        for path, after in folders.items() if self._scanned else ():
            if after is not (before := known.folders.get(path, NO_FOLDER)):
                for name in after.hashes.keys() - before.hashes.keys():
                    if join(path, name) not in known.removed:  # Or it is an old one, put back.
                        added[join(path, name)] = after.changed[name]
        return added


def _open(folder: str, required: bool) -> int | None:
    """None if it is gone, or unreadable (like a database's volume) and not `required`."""
    try:
        return os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        if required and isinstance(error, PermissionError):
            raise
        return None
