"""Takes a workspace's snapshots off the event loop, and shares each among all who wait for one."""

import asyncio
import time

from ...common.errors import Refused
from .repository import Repository
from .tree import Snapshot, Tree


class Watch:
    def __init__(self, tree: Tree) -> None:
        self.too_large = False
        self._tree = tree
        self._lock = asyncio.Lock()
        self._next_scan: asyncio.Task[Snapshot] | None = None
        self._last_scan: asyncio.Task[Snapshot] | None = None
        self._last_began = 0

    async def snapshot(self, after_ns: int = 0) -> Snapshot:
        """From a scan that begins after that instant, or else after this call.

        At most one is running, and one waiting.
        """
        if self._last_scan and 0 < after_ns <= self._last_began:
            return await asyncio.shield(self._last_scan)
        self._next_scan = self._next_scan or asyncio.create_task(self._scan())
        # Shielded, as a thread cannot be cancelled and must keep the lock until it is done.
        return await asyncio.shield(self._next_scan)

    @property
    def repository(self) -> Repository | None:
        """Known once there has been a snapshot."""
        return self._tree.repository

    async def _scan(self) -> Snapshot:
        async with self._lock:
            self._last_scan, self._last_began, self._next_scan = (
                self._next_scan,
                time.time_ns(),
                None,
            )
            try:
                snapshot = await asyncio.to_thread(self._tree.scan)
            except Refused:
                self.too_large = True
                raise
        self.too_large = False
        return snapshot
