"""One session in a host: its choices, its turns and its report."""

import asyncio
from collections.abc import Callable, Sequence

from ally_protos.v1.cli_manager_pb2 import InstallRequest
from ally_protos.v1.console_pb2 import OpenRequest, PromptRequest, SessionState
from ally_protos.v1.console_pb2_grpc import ConsoleStub
from ally_protos.v1.lanes_pb2 import SessionRef
from ally_protos.v1.model_pb2 import Image
from ally_protos.v1.router_pb2 import BackgroundCommand, SessionReport

from ..common.errors import AllyError
from ..common.names import OWN_HARNESS
from ..common.peer import Peer
from .stack import Services
from .turn_stream import TurnStream


class Session:
    def __init__(
        self,
        services: Services,
        console: Peer[ConsoleStub],
        progress: Callable[[str], None],
        *,
        start_ahead: bool = False,
    ) -> None:
        """`progress` is told of installs. `start_ahead` suits a user who has yet to type."""
        self.state = SessionState()
        self.services = services
        self.console = console
        self._progress = progress
        self._start_ahead = start_ahead
        self._installed = {OWN_HARNESS}

    async def choose(self, request: OpenRequest) -> None:
        """Opens the session or changes it. A missing harness is installed, or not left selected."""
        before = self.state.harness
        await self._open(request)
        try:
            await self._install()
        except AllyError, asyncio.CancelledError:
            if before:
                await self._open(OpenRequest(harness=before))
            raise
        if self._start_ahead:
            await self._open(OpenRequest(start_ahead=True))

    async def send(
        self, turn: TurnStream, text: str, images: Sequence[Image] = (), check: bool | None = None
    ) -> None:
        """`check` overrides the setting of that name."""
        prompt = PromptRequest(session=self.state.session, text=text, images=images, check=check)
        await turn.run(self.console, prompt)

    async def report(self) -> SessionReport:
        async with self.console() as console:
            return await console.GetReport(SessionRef(session=self.state.session))

    async def move_to(self, session: str) -> None:
        """Goes on in another session, such as a fork of this one."""
        self.state = SessionState()
        await self.choose(OpenRequest(session=session))

    async def end_background(self, pid: int) -> None:
        async with self.services.router() as router:
            await router.EndBackground(BackgroundCommand(session=self.state.session, pid=pid))

    async def _open(self, request: OpenRequest) -> None:
        request.session = self.state.session or request.session
        async with self.console() as console:
            self.state = await console.Open(request)

    async def _install(self) -> None:
        if (harness := self.state.harness) in self._installed:
            return
        async with self.services.cli_manager() as cli_manager:
            request = InstallRequest(harness=harness, only_if_missing=True)
            async for progress in cli_manager.Install(request):
                self._progress(progress.message)
        self._installed.add(harness)
