"""One turn from its opening to its closing, whichever harness runs it."""

import asyncio
from contextlib import AsyncExitStack, suppress

import structlog

from ally_protos.v1.history_pb2 import Entry, TurnInfo
from ally_protos.v1.host_pb2 import Workspace
from ally_protos.v1.lanes_pb2 import Dispatch
from ally_protos.v1.model_pb2 import ROLE_USER, Block, Message
from ally_protos.v1.router_pb2 import (
    Checked,
    Closing,
    Delegation,
    Opened,
    Opening,
    Setting,
    StepEnded,
    StepRequest,
    ToolsAllowed,
    TurnOutput,
)
from ally_protos.v1.turn_pb2 import Activity, TurnResult

from ...common.errors import AllyError, Invalid
from ...common.names import OWN_HARNESS
from ...common.sandbox import refusals
from ...common.sandbox.patrol import Watched
from ...common.settings import Settings
from ..lane.pool import Pool
from ..peers import Peers
from ..prompt import prompts
from ..prompt.toolkit import delegated_prompt
from .account import StepOutcome, closing_account
from .assignment import Assignment
from .checker import Checker
from .checkpoint import Checkpoint
from .dispatch import DispatchRecord
from .link import Link
from .own_step import OwnStep
from .records import read_dispatches, read_ledger
from .step import Step

log = structlog.get_logger()


class Turn:
    def __init__(
        self, opening: Opening, link: Link, pool: Pool, peers: Peers, settings: Settings
    ) -> None:
        self._opening = opening
        self._link = link
        self._pool = pool
        self._peers = peers
        self._settings = settings
        self._checkpoint = Checkpoint(opening, link, peers)
        self.own = (
            OwnStep(opening, link, peers, self._checkpoint)
            if opening.harness == OWN_HARNESS
            else None
        )
        self._patrolling = AsyncExitStack()
        self._steps: list[StepOutcome] = []
        self._records: list[DispatchRecord] = [self.own.record] if self.own else []
        self._checker = Checker(opening, link, peers, settings)

    async def run(self) -> TurnResult | None:
        """Returns None if DSH left without closing the turn."""
        link, own = self._link, self.own
        try:
            opened = Opened(briefing=await self._open(), checks=self._checker.is_wanted)
            link.reach(TurnOutput(opened=opened))
            while order := await link.orders.get():
                match kind := order.WhichOneof("kind"):
                    case "step" if not own:
                        link.reach(TurnOutput(step_ended=await self._step(order.step)))
                    case "observed" if own:
                        await own.observe(order.observed.events)
                    case "printed" if own:
                        own.denials |= refusals.found_in(order.printed)
                        self._pool.patrol.hurry(self._opening.workspace)
                    case "tools_wanted" if own:
                        racing: list[asyncio.Future[None]] = [self._checkpoint.taken, link.stop]
                        await asyncio.wait(racing, return_when=asyncio.FIRST_COMPLETED)
                        link.reach(TurnOutput(tools_allowed=ToolsAllowed()))
                    case "check":
                        link.reach(TurnOutput(checked=await self._check(order.check.workspace)))
                    case "close":
                        return await self._close(order.close)
                    case _:
                        message = f"`{kind}` has no place in a turn of {self._opening.harness}."
                        raise Invalid("BAD_INPUT", message)
            return None
        finally:
            if own:
                own.abandon()
            self._checkpoint.abandon()
            await self._patrolling.aclose()

    async def _open(self) -> str:
        """Returns the briefing."""
        opening = self._opening
        log.info("turn", session=opening.session, turn=opening.turn, harness=opening.harness)
        if not (own := self.own):
            return ""  # A CLI is told what it missed in its prompt.
        watched = Watched(own.undone.append, worked=lambda: bool(own.activities))
        patrol = self._pool.patrol.watching(opening.workspace, watched)
        await self._patrolling.enter_async_context(patrol)
        untold = [
            info
            for info in opening.turns
            if info.turn > opening.briefed_turn and info.harness != OWN_HARNESS
        ]
        try:
            work = await read_ledger(self._peers, opening.session, opening.workspace, untold)
        except AllyError:
            return ""  # The turn goes on, and a later one is briefed.
        notes = "\n".join(filter(None, [work, prompts.todo_list(opening.todos)]))
        return prompts.briefing(untold, notes)

    async def _step(self, request: StepRequest) -> StepEnded:
        opening = self._opening
        setting = Setting(
            session=opening.session,
            harness=opening.harness,
            choice=request.choice,
            info=request.info,
            workspace=request.workspace,
        )
        assignment = Assignment(
            setting,
            opening.turn,
            request.step,
            request.history,
            opening.turns,
            todos=opening.todos,
            planning=request.workspace.planning,
            planning_section=request.planning_section,
            goal=request.goal,
            began_ms=opening.began_ms,
            checkpoint=self._checkpoint,
        )
        step = Step(assignment, self._link, self._pool, self._peers, self._settings)
        self._records.append(step.record)
        self._steps.append(outcome := await step.run())
        return StepEnded(
            failure=outcome.failure,
            meter=outcome.meter,
            calls=outcome.calls,
            planning_notice=prompts.BEGAN_PLANNING if outcome.began_planning else "",
        )

    async def _check(self, workspace: Workspace) -> Checked:
        done = (activity for record in self._records for activity in record.activities)
        checked = await self._checker.run(
            workspace, [it for it in done if it.kind != Activity.KIND_READ]
        )
        if self._checker.has_run and self._records and not self._link.stop.done():
            await self._records[-1].checks_ran()
        return checked

    async def _close(self, closing: Closing) -> TurnResult:
        opening = self._opening
        info = TurnInfo(
            session=opening.session,
            turn=opening.turn,
            harness=opening.harness,
            status=closing.status,
        )
        if self.own and self.own.activities:
            await self._pool.own_commands.outlive_turn(opening.workspace)
        await self._patrolling.aclose()
        steps = await self.own.end(closing) if self.own else self._steps
        await self._checkpoint.end()
        failure = closing.failure if closing.HasField("failure") else None
        result = closing_account(info, failure, steps, await self._delegations(info))
        result.MergeFrom(
            TurnResult(checked=self._checker.has_run, changes=self._checkpoint.changes)
        )
        return result

    async def _delegations(self, info: TurnInfo) -> list[Dispatch]:
        """From the store, as each came in a call of its own, maybe to an earlier router."""
        if self.own and self.own.activities:
            with suppress(AllyError):  # The notice that nothing was stored has been given.
                return [
                    it
                    for it in await read_dispatches(self._peers, [info], wait=False)
                    if it.delegation
                ]
        return []


async def delegate(
    delegation: Delegation, link: Link, pool: Pool, peers: Peers, settings: Settings
) -> TurnResult:
    """To its CLI, a delegation is a conversation of one message."""
    if not delegation.number:
        raise Invalid("BAD_INPUT", "A delegation needs a number from 1 up.")
    setting, text = delegation.setting, delegated_prompt(delegation.arguments_json)
    request = Entry(
        message=Message(role=ROLE_USER, content=[Block(text=text)]), turn=delegation.turn
    )
    info = TurnInfo(turn=delegation.turn, harness=setting.harness)
    assignment = Assignment(setting, delegation.turn, 0, [request], [info], delegation.number, text)
    outcome = await Step(assignment, link, pool, peers, settings).run()
    info.session, info.status = setting.session, outcome.dispatch.status
    return closing_account(info, outcome.failure, [outcome])
