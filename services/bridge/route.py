"""One CLI process's way to the model: its turns, and the account of each call."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog

from ally_protos.v1.bridge_pb2 import BeginTurn, CallStarted, RouteEvent, TurnBegun, TurnEnded

from ..common.errors import AllyError, Refused
from .call import Call, Turn
from .memo import Memo
from .seal import Sealer
from .uplink import Model, Uplink
from .wires import Wire

log = structlog.get_logger()


class Route:
    def __init__(
        self,
        wire: Wire,
        session: str,
        sealer: Sealer,
        model: Model,
        emit: Callable[[RouteEvent], None],
    ) -> None:
        self.wire = wire
        self.sealer = sealer
        self.memo = Memo()
        self.uplink = Uplink(model)
        self._session = session
        self._emit = emit
        self._turn: Turn | None = None
        # A timeout with no deadline is asyncio's cancel scope. Its event marks the call's end.
        self._in_flight: dict[asyncio.Timeout, asyncio.Event] = {}

    @property
    def in_turn(self) -> bool:
        return self._turn is not None

    def begin(self, settings: BeginTurn) -> None:
        self._turn = Turn(self._session, settings)
        self._emit(RouteEvent(begun=TurnBegun()))

    async def end(self) -> None:
        await self.aclose()
        self._emit(RouteEvent(ended=TurnEnded()))

    async def aclose(self) -> None:
        """Cuts the route off from the model, and waits for the records of what that aborts."""
        self._turn = None
        calls = list(self._in_flight.items())
        for scope, _ in calls:
            if not scope.expired():
                scope.reschedule(0)
        for _, ended in calls:
            await ended.wait()

    @asynccontextmanager
    async def call(self) -> AsyncIterator[Call]:
        """Records the call on leaving, whatever ends it. The end of the turn raises Refused."""
        if self._turn is None:
            raise Refused("NO_TURN", "No turn is running. Send a prompt to reach the model.")
        call = Call(self._turn, self._emit)
        scope = asyncio.timeout(None)
        self._in_flight[scope] = asyncio.Event()
        self._emit(RouteEvent(call_started=CallStarted()))
        try:
            async with scope:
                yield call
        except TimeoutError:
            raise Refused("ABORTED", "The turn ended before the model had answered.") from None
        except AllyError as error:
            call.fail(error)
            raise
        finally:
            self._emit(RouteEvent(call_ended=call.record))
            self._in_flight.pop(scope).set()
            log.info("model call", **call.summary())
