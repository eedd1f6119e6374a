"""One CLI's route through the bridge, and the bridge's record of its calls."""

import asyncio
from collections.abc import AsyncIterator, Callable

from ally_protos.v1.bridge_pb2 import (
    BeginLease,
    EndLease,
    OpenRoute,
    ReleaseTools,
    RouteCommand,
    RouteEvent,
    RouteOpened,
    ToolAnswered,
)
from ally_protos.v1.cli_manager_pb2 import Harness

from ...common.clock import waking_timeout
from ...common.errors import AllyError, Unavailable
from ..peers import Peers

PATIENCE_SECONDS = 10

Watcher = Callable[[RouteEvent], None]


class RouteHandle:
    def __init__(self, peers: Peers) -> None:
        self._commands: asyncio.Queue[RouteCommand | None] = asyncio.Queue()
        self._acknowledgements: asyncio.Queue[RouteEvent | AllyError] = asyncio.Queue()
        self._watcher: Watcher | None = None
        self.lost = asyncio.create_task(self._listen(peers))
        """Finishes, with the cause, when the route is gone."""

    async def open(self, harness: Harness, session: str) -> RouteOpened:
        route = OpenRoute(
            wire=harness.wire, session=session, refusal_pattern=harness.refusal_pattern
        )
        return (await self._ask(RouteCommand(open=route))).opened

    async def begin(self, lease: BeginLease, watcher: Watcher) -> None:
        self._watcher = watcher
        await self._ask(RouteCommand(begin=lease))

    def answer(self, answered: ToolAnswered) -> None:
        self._commands.put_nowait(RouteCommand(tool_answered=answered))

    def release_tools(self) -> None:
        self._commands.put_nowait(RouteCommand(release_tools=ReleaseTools()))

    async def end(self) -> None:
        """When it returns, the watcher has been told the end of every call."""
        await self._ask(RouteCommand(end=EndLease()))
        self._watcher = None

    async def close(self) -> None:
        self._commands.put_nowait(None)
        await asyncio.wait([self.lost], timeout=1)
        self.lost.cancel()

    async def _ask(self, command: RouteCommand) -> RouteEvent:
        if self.lost.done():
            raise self.lost.result()
        self._commands.put_nowait(command)
        try:
            async with waking_timeout(PATIENCE_SECONDS):
                reply = await self._acknowledgements.get()
        except TimeoutError:
            reply = Unavailable("SERVICE_DOWN", "Ally's bridge does not answer. Try again.")
        if isinstance(reply, AllyError):
            raise reply
        return reply

    async def _outgoing(self) -> AsyncIterator[RouteCommand]:
        while command := await self._commands.get():
            yield command

    async def _listen(self, peers: Peers) -> AllyError:
        cause: AllyError = Unavailable("SERVICE_DOWN", "Ally's bridge closed the route. Try again.")
        try:
            async with peers.bridge() as bridge:
                async for event in bridge.Route(self._outgoing()):
                    if event.WhichOneof("kind") in ("opened", "begun", "ended"):
                        self._acknowledgements.put_nowait(event)
                    elif self._watcher:
                        self._watcher(event)
        except AllyError as error:
            cause = error
        finally:
            self._acknowledgements.put_nowait(cause)
        return cause
