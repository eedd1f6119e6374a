"""A turn that DSH's own harness runs. We only hear of it, and keep its record as one step."""

from collections.abc import Iterable
from contextlib import suppress

from ally_protos.v1.lanes_pb2 import Dispatch
from ally_protos.v1.router_pb2 import Closing, Intent, Opening
from ally_protos.v1.turn_pb2 import Activity, Denial, TurnEvent

from ...common.errors import AllyError
from ...common.passages import Tally
from ..adapters.base import Permission, Reason
from ..peers import Peers
from . import denials
from .account import StepOutcome
from .checkpoint import Checkpoint
from .dispatch import DispatchRecord, not_stored
from .link import Link


def permission_for(intent: Intent) -> Permission:
    shown = intent.approval
    # A tool that the plugin cannot describe is shown by its arguments, and still has effects.
    activity = Activity(
        kind=shown.kind or Activity.KIND_COMMAND, tool=shown.tool, subject=shown.subject
    )
    return Permission(activity, Reason.ROUTINE, shown.changes, shown.arguments_json, intent.folder)


class OwnStep:
    def __init__(self, opening: Opening, link: Link, peers: Peers, checkpoint: Checkpoint) -> None:
        self.activities: dict[str, Activity] = {}
        self.denials: set[Denial.ValueType] = set()
        self.unasked: list[str] = []
        self.undone: list[str] = []
        self._link = link
        self._tally = Tally()
        self._waited_for_store = False
        named = Dispatch(session=opening.session, turn=opening.turn, harness=opening.harness)
        self.record = DispatchRecord(
            peers,
            named,
            opening.workspace,
            self.activities.values(),
            opening.began_ms,
            opening.began_ms,
            checkpoint,
        )

    async def observe(self, events: Iterable[TurnEvent]) -> None:
        for event in events:
            self._tally.add(event)
            if event.HasField("activity"):
                self.activities[event.activity.id] = event.activity
                self.record.work_changed(self._tally.usage)
            elif event.HasField("started"):
                dispatch = self.record.dispatch
                dispatch.provider, dispatch.model = event.started.provider, event.started.model
                with suppress(AllyError):  # `end` tries again.
                    await self._begin()

    async def end(self, closing: Closing) -> list[StepOutcome]:
        """Empty if the turn ended before its first model call."""
        record = self.record
        if not record.dispatch.model:
            return []
        try:
            await self._begin()
        except AllyError as error:
            self._link.notice(not_stored(error))
        record.workspace = closing.workspace
        denied = denials.by_sandbox(closing.workspace, self.activities.values(), self.denials)
        denied += denials.bounded_undone(self.undone) + denials.bounded(self.unasked)
        for denial in denied:
            self._link.notice(denial)
        ending = Dispatch(status=closing.status, usage=self._tally.usage, denials=denied)
        self._link.notice(await record.end(ending))
        return [StepOutcome(record.dispatch, str(self._tally.answer))]

    def abandon(self) -> None:
        self.record.abandon()

    async def _begin(self) -> None:
        if not self.record.begun:
            wait, self._waited_for_store = not self._waited_for_store, True
            # An earlier router may have begun it. Nothing runs twice by that: DSH runs this turn.
            self._link.notice(await self.record.begin(maybe_again=True, wait=wait))
