"""Keeps lanes warm between turns, within limits of count, memory and idle time."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import psutil
import structlog

from ally_protos.v1.lanes_pb2 import LaneKey
from ally_protos.v1.router_pb2 import Setting

from ..common.processes import marked
from ..common.service import Environment
from .lane import Lane
from .peers import Peers

log = structlog.get_logger()

SETTLE_SECONDS = 1.0
"""Measuring costs a scan of the process table, so it waits until turns have paused."""


class Pool:
    def __init__(self, env: Environment, peers: Peers) -> None:
        self._env = env
        self._peers = peers
        self._lanes: dict[bytes, Lane] = {}
        self._changed = asyncio.Event()
        self._keeper = asyncio.create_task(self._keep())

    @asynccontextmanager
    async def lane(self, setting: Setting) -> AsyncIterator[Lane]:
        choice = setting.choice
        key = LaneKey(
            session=setting.session,
            harness=setting.harness,
            provider=choice.provider,
            model=choice.model,
        )
        name = key.SerializeToString()
        while True:
            lane = self._lanes.get(name) or Lane(key, self._env, self._peers)
            self._lanes[name] = lane
            async with lane.lock:
                if self._lanes.get(name) is not lane:
                    continue  # It was retired while we waited.
                try:
                    yield lane
                finally:
                    lane.used = time.monotonic()
                    if not (lane.worker and self._env.settings.warm_lanes):
                        await self._retire_locked(lane)
                    self._changed.set()
                return

    async def close(self) -> None:
        await asyncio.gather(*map(self._retire, list(self._lanes.values())))
        self._keeper.cancel()

    async def _keep(self) -> None:
        """Sleeps until a turn ends or a lane's idle time is up."""
        settings = self._env.settings
        while True:
            due = [lane.used + settings.warm_seconds - time.monotonic() for lane in self._idle()]
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), min(due, default=None))
            self._changed.clear()
            for lane in self._idle()[settings.warm_lanes :]:
                await self._retire_if_idle(lane, "too many")
            await asyncio.sleep(SETTLE_SECONDS)
            if not self._changed.is_set():
                await self._trim()

    async def _trim(self) -> None:
        settings = self._env.settings
        room = settings.warm_megabytes * 2**20
        for lane in self._idle():
            if not (worker := lane.worker):
                continue
            room -= await asyncio.to_thread(_memory, worker.setup.mark)
            if room < 0:
                await self._retire_if_idle(lane, "memory")
            elif time.monotonic() - lane.used >= settings.warm_seconds:
                await self._retire_if_idle(lane, "idle")

    def _idle(self) -> list[Lane]:
        """Most recently used first."""
        idle = [lane for lane in self._lanes.values() if not lane.lock.locked()]
        return sorted(idle, key=lambda lane: -lane.used)

    async def _retire_if_idle(self, lane: Lane, reason: str) -> None:
        if not lane.lock.locked():
            log.info("lane retired", harness=lane.key.harness, reason=reason)
            await self._retire(lane)

    async def _retire(self, lane: Lane) -> None:
        async with lane.lock:
            await self._retire_locked(lane)

    async def _retire_locked(self, lane: Lane) -> None:
        try:
            await lane.release()
        finally:
            if self._lanes.get(name := lane.key.SerializeToString()) is lane:
                del self._lanes[name]


def _memory(mark: str) -> int:
    used = 0
    for process in marked(mark):
        with suppress(psutil.Error):
            used += process.memory_info().rss
    return used
