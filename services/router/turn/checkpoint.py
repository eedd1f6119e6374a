"""A turn's checkpoint: taken while the model thinks, and compared after each tool."""

import asyncio
from collections.abc import AsyncIterator, Iterable

from ally_protos.v1.checkpoints_pb2 import (
    BeginCheckpoint,
    CheckpointInput,
    CheckpointOutput,
    Lineage,
)
from ally_protos.v1.history_pb2 import TurnInfo
from ally_protos.v1.router_pb2 import Opening
from ally_protos.v1.turn_pb2 import Changes, TurnEvent

from ...common.errors import AllyError
from ..peers import Peers
from .link import Link

SLOW_SECONDS = 3
TAKING_SECONDS = 120
ENDING_SECONDS = 1
RECORDING_SECONDS = 5
"""With the review before it, under the time for which the plugin waits for a closing."""

_outliving: set[asyncio.Task[None]] = set()
"""A short turn can end before its checkpoint is taken."""


def lineage_of(session: str, turns: Iterable[TurnInfo]) -> Lineage:
    inherited = [info for info in turns if info.session not in ("", session)]
    last = inherited[-1] if inherited else TurnInfo()
    return Lineage(session=session, parent=last.session, parent_turn=last.turn)


class Checkpoint:
    def __init__(self, opening: Opening, link: Link, peers: Peers) -> None:
        self._changes = Changes()
        self._link = link
        self._inputs: asyncio.Queue[CheckpointInput] = asyncio.Queue()
        self._answers: asyncio.Queue[asyncio.Event] = asyncio.Queue()
        """One for each input that is yet to be answered."""
        self._problem = ""
        self._is_needed = False
        self._is_behind = False
        self._has_ended = False
        lineage = lineage_of(opening.session, opening.turns)
        begin = BeginCheckpoint(lineage=lineage, turn=opening.turn, workspace=opening.workspace)
        self._following = asyncio.create_task(self._follow(peers))
        _outliving.add(self._following)
        self._following.add_done_callback(_outliving.discard)
        self.taken = asyncio.create_task(self._take(CheckpointInput(begin=begin)))
        """Until it is done, no tool may run. It also ends if no checkpoint can be taken."""

    @property
    def changes(self) -> Changes | None:
        is_unknown = self._is_needed and (self._problem or self._is_behind)
        return None if is_unknown else self._changes

    async def record(self, after_ns: int) -> None:
        """A tool has ended that could have written."""
        self._is_needed = True
        if self.taken.done():
            answered = self._send(CheckpointInput(record_after_ns=after_ns))
            self._is_behind = not await self._wait(answered, RECORDING_SECONDS)

    async def end(self) -> None:
        if self._problem and self._is_needed:
            self._link.notice(
                f"This turn's changes may not all be shown or undone. {self._problem}"
            )
        elif self._is_behind:
            self._link.notice("This turn's changes took too long to count. Try `ally diff`.")
        self._inputs.put_nowait(CheckpointInput(end=True))
        if self.taken.done() and not self._is_behind:
            await asyncio.wait([self._following], timeout=ENDING_SECONDS)
        self._has_ended = True

    def abandon(self) -> None:
        self.taken.cancel()
        if not self._has_ended:
            self._following.cancel()

    async def _take(self, begin: CheckpointInput) -> None:
        answered = self._send(begin)
        if not await self._wait(answered, SLOW_SECONDS):
            self._link.notice("Saving the project's files, for undo. Tools wait for that.")
            if not await self._wait(answered, TAKING_SECONDS):
                self._problem = f"Its checkpoint took over {TAKING_SECONDS} s."
                self._following.cancel()

    def _send(self, given: CheckpointInput) -> asyncio.Event:
        self._inputs.put_nowait(given)
        self._answers.put_nowait(answered := asyncio.Event())
        return answered

    async def _wait(self, answered: asyncio.Event, seconds: float) -> bool:
        """Whether there is nothing more to wait for."""
        waiting = asyncio.create_task(answered.wait())
        try:
            racing: list[asyncio.Task[object]] = [waiting, self._following]
            done, _ = await asyncio.wait(
                racing, timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
            return bool(done)
        finally:
            waiting.cancel()

    async def _follow(self, peers: Peers) -> None:
        async def sending() -> AsyncIterator[CheckpointInput]:
            while not (given := await self._inputs.get()).end:
                yield given
            yield given

        try:
            async with peers.checkpoints(wait=False) as checkpoints:
                async for output in checkpoints.Follow(sending()):
                    self._hear(output)
        except AllyError as error:
            self._problem = error.message

    def _hear(self, output: CheckpointOutput) -> None:
        self._problem = output.problem
        if output.HasField("changes"):
            self._changes = output.changes
        if output.news.count:
            self._link.emit(TurnEvent(changed=output.news))
        self._answers.get_nowait().set()
