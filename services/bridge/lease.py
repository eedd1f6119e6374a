"""The time in which a route reaches the model: one round of its CLI."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ally_protos.v1 import model_pb2 as pb
from ally_protos.v1.bridge_pb2 import BeginLease

from .threads import MainThread
from .translation.request import CliRequest

_NOT_A_LETTER = re.compile(r"\W+")
LEAST_OUTPUT = 1 / 16
"""Of the window. With less for an answer, an overflow is better: the CLI then compacts."""


class OutputRoom:
    """Some providers count the output limit against the window, and refuse what would fit."""

    def __init__(self) -> None:
        self._per_estimate = 1.3
        """The provider's tokens for each that we estimate."""

    def learn(self, estimate: int, usage: pb.Usage) -> None:
        if counted := usage.input + usage.cache_read + usage.cache_write:
            self._per_estimate = min(max(counted / max(estimate, 1), 0.7), 2) * 1.05

    def left(self, estimate: int, window: int) -> int:
        return max(window - int(estimate * self._per_estimate), int(window * LEAST_OUTPUT))


@dataclass
class Lease:
    session: str
    settings: BeginLease
    room: OutputRoom = field(default_factory=OutputRoom)
    main_thread: MainThread = field(default_factory=MainThread)
    had_request: bool = False
    tools_released: asyncio.Event = field(default_factory=asyncio.Event)
    given_up: Sequence[pb.Message] = ()
    """The messages of the last call that the provider failed for good."""
    cause: pb.Failure = field(default_factory=pb.Failure)

    def choice(self, asked_tokens: int | None, estimate: int) -> pb.ModelChoice:
        """A CLI may lower a known output limit. Its guess at an unknown one is not passed on."""
        choice, info = pb.ModelChoice(), self.settings.info
        choice.CopyFrom(self.settings.choice)
        if limits := [limit for limit in (choice.max_tokens, info.max_output) if limit]:
            room = info.context_window and self.room.left(estimate, info.context_window)
            choice.max_tokens = min(filter(None, [*limits, asked_tokens, room]))
        return choice

    def may_overflow(self, cli_request: CliRequest) -> bool:
        """Whether it might exceed the context window. The estimate is rough, so it is doubled."""
        return 0 < self.settings.info.context_window < 2 * cli_request.tokens

    def lower_limit(self, choice: pb.ModelChoice, cli_request: CliRequest) -> bool:
        """After an overflow, for which our estimate of the room may be to blame."""
        least = int(self.settings.info.context_window * LEAST_OUTPUT)
        if lowered := choice.max_tokens > least and self.may_overflow(cli_request):
            choice.max_tokens = least
        return lowered

    def holds_request(self, messages: Sequence[pb.Message]) -> bool:
        """A CLI may split a prompt, or change its line ends."""
        request = self.settings.request
        said = "".join(it.text for m in messages if m.role == pb.ROLE_USER for it in m.content)
        return request in said or _NOT_A_LETTER.sub("", request) in _NOT_A_LETTER.sub("", said)
