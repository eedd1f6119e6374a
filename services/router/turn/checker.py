"""Runs the project's checks when an agent has finished, and hands it the failures to mend."""

import asyncio
import itertools
from collections.abc import Sequence
from typing import Any

from ally_protos.v1 import turn_pb2
from ally_protos.v1.host_pb2 import SANDBOX_MODE_READ_ONLY, Workspace
from ally_protos.v1.project_ops_pb2 import CheckEnded, CheckEvent, CheckRequest, CheckVerdict
from ally_protos.v1.router_pb2 import Checked, Opening
from ally_protos.v1.turn_pb2 import Activity, TurnEvent

from ...common.errors import AllyError
from ...common.settings import Settings
from ..peers import Peers
from ..prompt import prompts
from ..redact import printed
from .link import Link
from .records import review

TOOL = "Check"
OUTCOMES = {
    "": turn_pb2.OUTCOME_RUNNING,
    "succeeded": turn_pb2.OUTCOME_SUCCEEDED,
    "declined": turn_pb2.OUTCOME_DECLINED,
}


class Checker:
    def __init__(self, opening: Opening, link: Link, peers: Peers, settings: Settings) -> None:
        self.is_wanted = opening.check if opening.HasField("check") else settings.check
        self.has_run = False
        self._opening = opening
        self._link = link
        self._peers = peers
        self._allowed = settings.check_retries
        self._asked = 0
        self._work_seen = -1
        self._rounds = itertools.count(1)

    async def run(self, workspace: Workspace, work: Sequence[Activity]) -> Checked:
        """`work` is every tool of the turn so far that could have written."""
        if len(work) == self._work_seen or not await self._is_due(workspace, work):
            return Checked()  # Nothing was done since the last round, so its verdict stands.
        self.has_run, self._work_seen = True, len(work)
        checking = asyncio.create_task(self._round(workspace))
        racing: list[asyncio.Future[Any]] = [checking, self._link.stop]
        try:
            await asyncio.wait(racing, return_when=asyncio.FIRST_COMPLETED)
        finally:
            was_stopped = checking.cancel()
        if was_stopped:
            await asyncio.wait([checking])
            return Checked()
        try:
            verdict, failures = checking.result()
        except AllyError as error:
            self._link.notice(f"The checks could not be run. {error.message}")
            return Checked()
        can_mend = workspace.policy.mode != SANDBOX_MODE_READ_ONLY and self._asked < self._allowed
        if verdict.verdict != "failed" or not can_mend:
            return Checked()
        self._asked += 1
        count = f"{self._asked} of {self._allowed}"
        summary = f"{verdict.explanation} The agent is asked to mend that ({count})."
        self._link.notice(summary)
        outputs = {it.receipt.task: it.output for it in failures}
        return Checked(request=prompts.mend(verdict.explanation, outputs), summary=summary)

    async def _is_due(self, workspace: Workspace, work: Sequence[Activity]) -> bool:
        """The setting leaves alone a turn that changed no file."""
        opening = self._opening
        if opening.check or self.has_run:
            return True
        found = await review(self._peers, opening.session, workspace, work, opening.began_ms)
        return bool(found.files) or any(it.kind == Activity.KIND_EDIT for it in work)

    async def _round(self, workspace: Workspace) -> tuple[CheckVerdict, list[CheckEnded]]:
        request = CheckRequest(session=self._opening.session, workspace=workspace, in_turn=True)
        number, failures = next(self._rounds), []

        async with self._peers.project_ops() as project_ops:
            async for event in project_ops.Check(request):
                receipt = event.ended.receipt
                if event.started or (receipt.task and receipt.outcome != "skipped"):
                    self._link.emit(TurnEvent(activity=_activity(number, event)))
                failures += [event.ended] if receipt.outcome in ("failed", "timed-out") else []
        return event.verdict, failures


def _activity(round_: int, event: CheckEvent) -> Activity:
    receipt = event.ended.receipt
    task = event.started or receipt.task
    return Activity(
        id=f"check-{round_}-{task}",
        tool=TOOL,
        subject=task,
        outcome=OUTCOMES.get(receipt.outcome, turn_pb2.OUTCOME_FAILED),
        exit_code=receipt.exit_code or None,
        output=printed(event.ended.output),
    )
