"""A step's record in the store, which keeps it from running twice and holds its ledger entry."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress

from ally_protos.v1.host_pb2 import Workspace
from ally_protos.v1.lanes_pb2 import Dispatch
from ally_protos.v1.model_pb2 import Usage
from ally_protos.v1.project_ops_pb2 import ReviewResponse
from ally_protos.v1.turn_pb2 import OUTCOME_RUNNING, Activity, Work

from ...common.errors import AllyError, Duplicate
from ..peers import Peers
from ..prompt.ledger import work_of
from .checkpoint import Checkpoint
from .records import REVIEW_SECONDS, review

PATIENT_SECONDS = 8
"""Under the time for which the plugin waits for a closing."""


class DispatchRecord:
    def __init__(
        self,
        peers: Peers,
        dispatch: Dispatch,
        workspace: Workspace,
        activities: Collection[Activity],
        began_ms: int,
        turn_ms: int,
        checkpoint: Checkpoint | None,
    ) -> None:
        """`dispatch` names the step, and `end` completes it. `activities` grows meanwhile."""
        self.dispatch = dispatch
        self.workspace = workspace
        self._peers = peers
        self.activities = activities
        self._began_ms = began_ms
        self._turn_ms = turn_ms
        self._review_seconds: float = REVIEW_SECONDS
        self._checkpoint = checkpoint
        self._on_disk = ReviewResponse()
        self._worked = asyncio.Event()
        self._saver: asyncio.Task[None] | None = None

    @property
    def begun(self) -> bool:
        return self._saver is not None

    async def begin(self, *, maybe_again: bool = False, wait: bool = True) -> str:
        """Returns a notice for the user, or nothing."""
        notice = ""
        with suppress(*([Duplicate] if maybe_again else [])):
            async with self._peers.lanes(wait=wait) as lanes:
                notice = (await lanes.BeginDispatch(self.dispatch)).notice
        self._saver = asyncio.create_task(self._save_as_it_goes())
        return notice

    def work_changed(self, spent: Usage) -> None:
        self.dispatch.usage.CopyFrom(spent)
        self._worked.set()

    def abandon(self) -> None:
        """Leaves it with the work that was saved, and no recorded end."""
        if self._saver:
            self._saver.cancel()

    async def end(self, ending: Dispatch) -> str:
        """Adds the work and its verification. Returns a notice for the user, or nothing."""
        self.abandon()
        self.dispatch.MergeFrom(ending)
        if not self.begun:
            return ""
        self._take(await self._review())
        self.dispatch.work.CopyFrom(self._work())
        try:
            async with self._peers.lanes() as lanes:
                await lanes.EndDispatch(self.dispatch)
        except AllyError as error:
            return not_stored(error)
        return ""

    async def checks_ran(self) -> None:
        """Ally has run the checks itself, maybe after this step ended. Worth waiting for."""
        self._review_seconds = PATIENT_SECONDS
        if self.dispatch.status:
            self._take(await self._review())
            with suppress(AllyError):
                async with self._peers.lanes() as lanes:
                    await lanes.SetVerification(self.dispatch)

    async def _save_as_it_goes(self) -> None:
        """So that the work and its tokens are known even if this process is killed."""
        while await self._worked.wait():
            self._worked.clear()
            if all(activity.outcome != OUTCOME_RUNNING for activity in self.activities):
                await self._save()  # First, as the review can take a while.
                await self._review()
            await self._save()

    async def _save(self) -> None:
        progress = Dispatch(work=self._work())
        progress.MergeFrom(self.dispatch)
        with suppress(AllyError):
            async with self._peers.lanes() as lanes:
                await lanes.SaveWork(progress)

    async def _review(self) -> ReviewResponse:
        now_ns = time.time_ns()
        found = await review(
            self._peers,
            self.dispatch.session,
            self.workspace,
            self.activities,
            self._began_ms,
            self._turn_ms,
            self._review_seconds,
        )
        self._on_disk = found if found.files else self._on_disk
        if self._checkpoint and any(it.kind != Activity.KIND_READ for it in self.activities):
            await self._checkpoint.record(now_ns)  # It shares the review's snapshot.
        return found

    def _take(self, found: ReviewResponse) -> None:
        self.dispatch.verification = found.verification
        self.dispatch.ClearField("verification_note")
        if found.note.ByteSize():
            self.dispatch.verification_note.CopyFrom(found.note)

    def _work(self) -> Work:
        return work_of(self.activities, self.workspace.root, self._on_disk)


def not_stored(error: AllyError) -> str:
    return f"This turn's ledger and usage were not stored. {error.message}"
