"""A client's session, joined to the terminal that shows it."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager

from ally_protos.v1.console_pb2 import SessionState
from ally_protos.v1.model_pb2 import Image
from ally_protos.v1.turn_pb2 import (
    STATUS_ABORTED,
    STATUS_ERROR,
    Answer,
    Question,
    TurnEvent,
    TurnResult,
)

from ..client import stack
from ..client.session import Session
from ..client.turn_stream import TurnStream
from ..common.errors import AllyError
from ..common.server import as_ally_error
from ..common.settings import load_settings
from . import inputs
from .command import Terminal
from .options import Choices

STOPPED = AllyError("ABORTED", "The turn was stopped.")


class Dialogue:
    def __init__(
        self, terminal: Terminal, processes: AsyncExitStack, start_ahead: bool = False
    ) -> None:
        self.has_turns = False
        self.last_result = TurnResult()
        self.terminal = terminal
        self._home = terminal.home
        self._view = terminal.view
        self._processes = processes
        self._start_ahead = start_ahead
        self._session: Session | None = None
        self._check: bool | None = None

    @property
    def session(self) -> Session:
        assert self._session, "open comes first"
        return self._session

    @property
    def state(self) -> SessionState:
        return self._session.state if self._session else SessionState()

    async def open(self, choices: Choices) -> None:
        """Starts the services and DSH, which live as long as `processes`."""
        if not choices.session:
            harness = choices.harness or load_settings(self._home).harness
            choices = choices._replace(harness=harness, cwd=choices.cwd or ".")
        request, self._check = inputs.open_request(choices), choices.check
        enter, note = self._processes.enter_async_context, self._view.note
        services = await enter(stack.services(self._home))
        self._view.status("Starting")
        console = await enter(stack.embedded_dsh(self._home, services, note))
        self._session = Session(services, console, note, start_ahead=self._start_ahead)
        await self.session.choose(request)

    async def change(self, choices: Choices) -> None:
        self._view.status("Starting")
        await self.session.choose(inputs.open_request(choices))

    @contextmanager
    def turn(self) -> Iterator[TurnStream]:
        """Whatever happens inside, the view is given one result, and nothing is raised."""
        turn = TurnStream(self)
        try:
            yield turn
        except asyncio.CancelledError:
            turn.end_with(STATUS_ABORTED, STOPPED)
        except Exception as error:
            turn.end_with(STATUS_ERROR, as_ally_error(error))
        self.has_turns |= bool(turn.started.harness)
        self.last_result = turn.result(self.state)
        self._view.end(self.last_result, turn.seconds)

    async def send(self, turn: TurnStream, text: str, images: Sequence[Image]) -> None:
        self._view.begin(self.state)
        await self.session.send(turn, text, images, self._check)

    def show(self, event: TurnEvent) -> None:
        self._view.show(event)

    def stopping(self) -> None:
        self._view.status("Stopping")

    async def ask(self, question: Question) -> Answer:
        if not (os.isatty(0) and os.isatty(2)):
            subject = question.choice.question or f"Allow {question.approval.tool}?"
            self._view.note(
                f"{subject} Unanswered, as there is no terminal to ask. "
                "To be asked, leave stdin and stderr on one."
            )
            return Answer(id=question.id)
        from .views.questions import ask

        self._view.rest()
        answer = await ask(question)
        verdict = "always" if answer.always else "yes" if answer.allowed else "no"
        self._view.note(f"→ {', '.join(answer.chosen) or verdict}")
        self._view.status("Working")
        return answer
