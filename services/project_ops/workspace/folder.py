"""One folder of a snapshot, and how it is read again at little cost.

A file counts as untouched while its ctime is. Unlike the modification time, no agent can set that.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256

from . import versions

MAX_HASHED_PER_SCAN = 2**30
"""Past it, files are not read."""

SETTLE_NS = 2 * 10**9
"""Within one tick of a file system's clock, a second change would leave the same ctime."""


@dataclass(frozen=True, slots=True)
class Folder:
    stamps: dict[str, int] = field(default_factory=dict)
    hashes: dict[str, bytes] = field(default_factory=dict)
    """See `versions`."""
    changed: dict[str, int] = field(default_factory=dict)
    """When each file's content last changed, in nanoseconds."""
    newest: int = 0
    digest: bytes = b""


class Reader:
    """Reads the folders of one scan, within one budget for hashing."""

    def __init__(self, previous_scan: int) -> None:
        self.began = time.time_ns()
        self._previous_scan = previous_scan
        self._budget = MAX_HASHED_PER_SCAN

    def settled(self, stamp: int) -> int:
        """Negates a ctime too recent to be trusted, so that the next scan reads the file again."""
        return stamp if stamp < self.began - SETTLE_NS else -stamp

    def read(self, descriptor: int, path: str, names: list[str], known: Folder) -> Folder:
        with suppress(OSError):
            now = {name: os.lstat(name, dir_fd=descriptor).st_ctime_ns for name in names}
            if now == known.stamps:
                return known
        stamps, hashes, changed, arrival = {}, {}, {}, self._previous_scan
        if arrival and not known.hashes:  # The files of a renamed folder keep their old ctimes.
            arrival = max(arrival, os.fstat(descriptor).st_ctime_ns)
        for name in names:
            try:
                status = os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
            stamp = status.st_ctime_ns
            untouched = stamp == known.stamps.get(name)
            hashes[name] = known.hashes[name] if untouched else self._hash(descriptor, name, status)
            stamps[name] = self.settled(stamp)
            same = hashes[name] == known.hashes.get(name)
            changed[name] = known.changed[name] if same else max(stamp, arrival)
        listing = os.fsencode("\0".join([path, *hashes, ""]))
        digest = sha256(listing + b"".join(hashes.values())).digest() if hashes else b""
        return Folder(stamps, hashes, changed, max(changed.values(), default=0), digest)

    def _hash(self, descriptor: int, name: str, status: os.stat_result) -> bytes:
        with suppress(OSError):
            if status.st_size <= min(versions.MAX_BYTES, self._budget):
                self._budget -= status.st_size
                content = versions.read_content(descriptor, name, status)
                return versions.of_content(status.st_mode, content)
        return versions.unread(status)
