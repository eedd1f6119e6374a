"""The gRPC shell: Bridge.Route on one side, Host.StreamModel on the other."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import cache, partial

from ally_protos.v1.bridge_pb2 import RouteCommand, RouteEvent, RouteOpened
from ally_protos.v1.bridge_pb2_grpc import BridgeServicer, add_BridgeServicer_to_server
from ally_protos.v1.host_pb2 import ModelEvent, ModelRequest
from ally_protos.v1.host_pb2_grpc import HostStub
from ally_protos.v1.project_ops_pb2 import ToolRequest
from ally_protos.v1.project_ops_pb2_grpc import ProjectOpsStub

from ..common.errors import Invalid
from ..common.peer import Peer
from ..common.server import Context, Register
from ..common.service import Environment
from .gateway import KEEP_ALIVE_SECONDS, Gateway
from .route import Route
from .translation.seal import Sealer
from .uplink import Model
from .wires import find_wire


@asynccontextmanager
async def bridge(
    environment: Environment, keep_alive_seconds: float = KEEP_ALIVE_SECONDS
) -> AsyncIterator[Register]:
    host = Peer(environment.run, "host", HostStub)
    project_ops = Peer(environment.run, "project_ops", ProjectOpsStub)

    async def model(request: ModelRequest) -> AsyncGenerator[Sequence[ModelEvent]]:
        async with host() as stub:
            call = stub.StreamModel(request)
            try:
                async for batch in call:
                    yield batch.events
            finally:
                call.cancel()

    async def call_tool(request: ToolRequest) -> str:
        async with project_ops() as stub:
            return (await stub.CallTool(request)).text

    async with aclosing(Gateway(keep_alive_seconds, call_tool)) as gateway:
        await gateway.start()
        yield partial(add_BridgeServicer_to_server, Bridge(gateway, model, environment))
    await asyncio.gather(host.close(), project_ops.close())


class Bridge(BridgeServicer):
    def __init__(self, gateway: Gateway, model: Model, environment: Environment) -> None:
        self._gateway = gateway
        self._model = model
        # Loaded by the first route, so that a bad key is reported to someone who can mend it.
        self._sealer = cache(partial(Sealer.from_file, environment.home.seal_key))

    async def Route(
        self, commands: AsyncIterator[RouteCommand], context: Context
    ) -> AsyncIterator[RouteEvent]:
        events: asyncio.Queue[RouteEvent | None] = asyncio.Queue()
        obeying = asyncio.create_task(self._obey(aiter(commands), events))
        obeying.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await obeying
        finally:
            obeying.cancel()

    async def _obey(
        self, commands: AsyncIterator[RouteCommand], events: asyncio.Queue[RouteEvent | None]
    ) -> None:
        first = await anext(commands, RouteCommand())
        if not first.HasField("open"):
            raise _out_of_place(first)
        opening = first.open
        route = Route(
            find_wire(opening.wire), opening, self._sealer(), self._model, events.put_nowait
        )
        async with aclosing(route):
            with self._gateway.admit(route) as token:
                opened = RouteOpened(base_url=self._gateway.base_url, token=token)
                events.put_nowait(RouteEvent(opened=opened))
                async for command in commands:
                    if command.HasField("begin") and not route.leased:
                        route.begin(command.begin)
                    elif command.HasField("end") and route.leased:
                        await route.end()
                    elif command.HasField("tool_answered"):
                        route.answer(command.tool_answered)
                    elif command.HasField("release_tools"):
                        route.release_tools()
                    else:
                        raise _out_of_place(command)


def _out_of_place(command: RouteCommand) -> Invalid:
    return Invalid(
        "BAD_COMMAND",
        f"The command `{command.WhichOneof('kind')}` is out of place. "
        "Send `open` once, then `begin` and `end` in turns.",
    )
