"""One CLI process's way to the model: its leases, and the account of each call."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import structlog

from ally_protos.v1.bridge_pb2 import (
    BeginLease,
    CallStarted,
    LeaseBegun,
    LeaseEnded,
    OpenRoute,
    RouteEvent,
    ToolAnswered,
)
from ally_protos.v1.model_pb2 import Tool, ToolCall

from ..common.errors import AllyError, Refused
from .call import Call
from .lease import Lease, OutputRoom
from .translation.memo import Memo
from .translation.seal import Sealer
from .uplink import Model, Uplink
from .wires import Wire

log = structlog.get_logger()


class Route:
    def __init__(
        self,
        wire: Wire,
        opening: OpenRoute,
        sealer: Sealer,
        model: Model,
        emit: Callable[[RouteEvent], None],
    ) -> None:
        self.wire = wire
        self.sealer = sealer
        self.memo = Memo()
        self.uplink = Uplink(model)
        self.session = opening.session
        self.refusal_pattern = opening.refusal_pattern
        self.tools: Sequence[Tool] = ()
        """Those of the CLI's latest request that had any."""
        self._emit = emit
        self._lease: Lease | None = None
        self._room = OutputRoom()
        self._asked: dict[str, asyncio.Future[ToolAnswered]] = {}
        # For each call: a timeout that we expire to abort it, and an event set once it has ended.
        self._in_flight: dict[asyncio.Timeout, asyncio.Event] = {}

    @property
    def leased(self) -> bool:
        return self._lease is not None

    def begin(self, settings: BeginLease) -> None:
        self._lease = Lease(self.session, settings, self._room)
        if not settings.hold_tools:
            self.release_tools()
        self._emit(RouteEvent(begun=LeaseBegun()))

    def release_tools(self) -> None:
        if self._lease:
            self._lease.tools_released.set()

    async def end(self) -> None:
        await self.aclose()
        self._emit(RouteEvent(ended=LeaseEnded()))

    async def ask_router(self, tool: str, arguments_json: str) -> ToolAnswered:
        call = ToolCall(id=secrets.token_hex(8), name=tool, arguments_json=arguments_json)
        answered = self._asked[call.id] = asyncio.Future()
        self._emit(RouteEvent(tool_called=call))
        try:
            return await answered
        finally:
            del self._asked[call.id]

    def answer(self, answered: ToolAnswered) -> None:
        if (waiting := self._asked.get(answered.id)) and not waiting.done():
            waiting.set_result(answered)

    async def aclose(self) -> None:
        """Cuts the route off from the model, and waits for the records of what that aborts."""
        self._lease = None
        calls = list(self._in_flight.items())
        for scope, _ in calls:
            if not scope.expired():
                scope.reschedule(0)
        for _, ended in calls:
            await ended.wait()

    @asynccontextmanager
    async def within_lease(self) -> AsyncIterator[Lease]:
        """Raises Refused with no lease, or when it ends."""
        if self._lease is None:
            raise Refused("NO_TURN", "No turn is running. Send a prompt to reach the model.")
        scope = asyncio.timeout(None)
        self._in_flight[scope] = asyncio.Event()
        try:
            async with scope:
                yield self._lease
        except TimeoutError:
            raise Refused("ABORTED", "The turn ended before the answer came.") from None
        finally:
            self._in_flight.pop(scope).set()

    @asynccontextmanager
    async def call(self) -> AsyncIterator[Call]:
        """Records the call on leaving, whatever ends it."""
        async with self.within_lease() as lease:
            call = Call(lease, self._emit)
            self._emit(RouteEvent(call_started=CallStarted()))
            try:
                yield call
            except AllyError as error:
                call.fail(error)
                raise
            finally:
                self._emit(RouteEvent(call_ended=call.record))
                log.info("model call", **call.summary())
