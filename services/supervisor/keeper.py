"""Keeps one service running."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from typing import Any

import structlog
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from ..common.children import dismiss, keep_alive
from ..common.errors import AllyError
from ..common.peer import Peer
from ..common.processes import kill_marked
from ..common.run import Run

START_SECONDS = 60
STOP_SECONDS = 8


class Keeper:
    def __init__(self, run: Run, service: str) -> None:
        self.healthy = asyncio.Event()
        self._run = run
        self._service = service
        self._process: Process | None = None
        self._log = structlog.get_logger().bind(service=service)

    async def keep_alive(self) -> None:
        await keep_alive(self._live_once)

    async def stop(self) -> None:
        if self._process:
            await dismiss(self._process, STOP_SECONDS)
            await self._clear_away(self._process)

    async def _live_once(self) -> None:
        process = self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-m", f"ally.{self._service}"),
            env={**os.environ, **self._run.environment()},
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=PIPE,
        )
        assert process.stderr
        check = asyncio.create_task(self._check_health(process))
        try:
            last_words = b""
            while chunk := await process.stderr.read(2**16):
                last_words = (last_words + chunk)[-4000:]
            code = await process.wait()
        finally:
            check.cancel()
        self.healthy.clear()
        self._log.error("service died", code=code, stderr=last_words.decode(errors="replace"))
        await self._clear_away(process)

    async def _check_health(self, process: Process) -> None:
        peer: Peer[Any] = Peer(self._run, self._service, HealthStub, patience=START_SECONDS)
        try:
            with suppress(AllyError):
                async with peer() as health:
                    reply = await health.Check(HealthCheckRequest(), timeout=START_SECONDS)
                if reply.status == HealthCheckResponse.SERVING:
                    self.healthy.set()
                    return
            self._log.error("service never became healthy")
            process.kill()
        finally:
            await peer.close()

    async def _clear_away(self, process: Process) -> None:
        """Removes what a killed service cannot: its address, and any CLI that it started."""
        self._run.withdraw(self._service)
        if process.returncode:
            await asyncio.to_thread(kill_marked, self._run.mark(process.pid))
