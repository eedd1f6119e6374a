"""One step in a CLI, from its request to its one outcome."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack
from typing import Any

import structlog

from ally_protos.v1.history_pb2 import TurnInfo
from ally_protos.v1.lanes_pb2 import Dispatch, Watermark
from ally_protos.v1.model_pb2 import Block, Usage
from ally_protos.v1.turn_pb2 import (
    LANE_MODE_FRESH,
    STATUS_COMPLETED,
    STATUS_ERROR,
    Activity,
    Started,
    Status,
    TurnEvent,
)

from ...common import excerpts
from ...common.errors import AllyError
from ...common.sandbox.patrol import Watched
from ...common.server import as_ally_error
from ...common.settings import Settings
from ...common.usage import total
from ..cli import background
from ..cli.worker import Spec, Worker
from ..lane import decision
from ..lane.decision import Decision
from ..lane.held import HeldLane
from ..lane.pool import Pool
from ..peers import Peers
from ..prompt import budget, prompts
from ..prompt.conversation import Conversation, Said, describe
from ..redact import redact
from . import denials
from .account import StepOutcome
from .asker import Asker
from .assignment import Assignment
from .composer import Composer
from .dispatch import DispatchRecord
from .errands import Errands
from .exchange import Exchange
from .link import Link
from .meter import context_tokens, meter_sample
from .observer import Observer
from .records import read_spec
from .verdict import TOO_LONG, Verdict, failed, stopped

log = structlog.get_logger()


MAX_SHORTER = 2
"""How often a prompt that did not fit is halved."""
NOT_RESUMED = {"NATIVE_SESSION_GONE", "CLI_REJECTED", "CLI_EXITED", "CLI_PROTOCOL"}
"""How a CLI fails to open a session whose files are gone or damaged."""


class _Stopped(Exception):
    """Stop came before the prompt was sent."""


class Step:
    def __init__(
        self, assignment: Assignment, link: Link, pool: Pool, peers: Peers, settings: Settings
    ) -> None:
        setting = self._setting = assignment.setting
        self._assignment = assignment
        self._link = link
        self._pool = pool
        self._peers = peers
        self._settings = settings
        self._asker = Asker(link, peers, setting, settings, assignment.task)
        self._errands = Errands(assignment, link, peers)
        self._observer = Observer(
            link,
            setting,
            self._asker,
            self._errands,
            lambda: self.record.work_changed(self._spent),
        )
        named = Dispatch(
            session=setting.session,
            turn=assignment.turn,
            step=assignment.step,
            delegation=assignment.delegation,
            harness=setting.harness,
            provider=setting.choice.provider,
            model=setting.choice.model,
        )
        activities, now_ms = self._observer.activities.values(), time.time_ns() // 10**6
        self.record: DispatchRecord = DispatchRecord(
            peers,
            named,
            setting.workspace,
            activities,
            now_ms,
            assignment.began_ms or now_ms,
            assignment.checkpoint,
        )
        self._running = pool.worker(setting)
        self._ending = Dispatch()
        self._warm = False
        self._tried = 0
        """The tokens of the last prompt, or its room if the lane held more beside it."""
        self._steered: Sequence[Said] = ()
        self._undone: list[str] = []

    async def run(self) -> StepOutcome:
        try:
            verdict = await self._run()
        except _Stopped:
            verdict = stopped()
        except Exception as cause:
            error = as_ally_error(cause)
            verdict = failed(error.code, error.message)
        self._tell_news()
        calls = self._observer.calls
        activities = self._observer.activities.values()
        refused = {denial for call in calls for denial in call.denials}
        denied = denials.by_sandbox(self._setting.workspace, activities, refused)
        denied += denials.bounded_undone(self._undone)
        for denial in denied:
            self._link.notice(denial)
        denied += denials.bounded(self._asker.denials)
        self._ending.MergeFrom(Dispatch(status=verdict.status, usage=self._spent, denials=denied))
        self._link.notice(await self.record.end(self._ending))
        code = verdict.failure.code if verdict.failure else ""
        log.info("step ended", status=Status.Name(verdict.status), code=code)
        meter = meter_sample(calls, self._setting.info)
        dispatch, text = self.record.dispatch, self._observer.answer.text
        for_dsh = [] if verdict.failure else list(self._errands.calls.values())
        planning = self._errands.began_planning and not verdict.failure
        return StepOutcome(dispatch, text, verdict.failure, self._warm, meter, for_dsh, planning)

    @property
    def _spent(self) -> Usage:
        return total(call.usage for call in self._observer.calls)

    async def _run(self) -> Verdict:
        given, setting, choice = self._assignment, self._setting, self._setting.choice
        spec = await read_spec(
            self._peers, setting, self._running.spec.harness if self._running else None
        )
        self._asker.agent = spec.harness.name
        started = Started(
            harness=setting.harness,
            harness_name=spec.harness.name,
            provider=choice.provider,
            model=choice.model,
        )
        self._link.emit(TurnEvent(started=started))
        conversation = Conversation.of(
            given.turn, given.step, given.history, given.turns, given.planning_section
        )
        composer = Composer(given, spec, conversation, self._link, self._peers)
        composer.refuse_what_cannot_fit(spec.harness.own_tokens)
        self._link.notice(await self.record.begin())
        hold = self._pool.temporary_lane if given.delegation else self._pool.lane
        async with AsyncExitStack() as held:
            # `Prepare` holds the lane while its CLI starts, and Stop must not wait for that.
            lane = await self._unless_stopped(held.enter_async_context(hold(setting)))
            watched = Watched(self._undone.append, worked=lambda: bool(self._observer.activities))
            await held.enter_async_context(self._pool.patrol.watching(setting.workspace, watched))
            verdict = await self._run_in(lane, composer)
            for _ in range(MAX_SHORTER):
                if not self._may_start_again(verdict, conversation):
                    break
                self._link.notice("That prompt did not fit. Starting afresh with a shorter one.")
                verdict = await self._run_in(lane, composer, self._tried // 2)
            return verdict

    def _may_start_again(self, verdict: Verdict, conversation: Conversation) -> bool:
        """Only while nothing has been done that would then be done twice, or be forgotten."""
        too_long = verdict.failure and verdict.failure.code in TOO_LONG
        untouched = not (self._observer.activities or self._steered or self._link.stop.done())
        has_history = not all(map(conversation.is_request, conversation.messages))
        return bool(too_long) and untouched and has_history

    async def _run_in(self, lane: HeldLane, composer: Composer, room: int = 0) -> Verdict:
        """`room` is in tokens, for a prompt that must be shorter than usual."""
        spec, conversation = composer.spec, composer.conversation
        fingerprint = prompts.fingerprint(spec.harness, self._setting, conversation)
        chosen, worker = await self._open(lane, spec, conversation, fingerprint)
        version, planning = worker.setup.launch.program.version, self._assignment.planning
        conditions = prompts.conditions(spec.harness, version, spec.setting, planning=planning)
        room = room or budget.room(
            spec.limits, self._pool.own_tokens_of(spec.harness, self._setting)
        )
        prompt = await composer.compose(chosen, conditions, room)
        is_fresh = chosen.mode == LANE_MODE_FRESH
        self._tried = excerpts.tokens(prompt.text) if is_fresh else room
        if self._link.stop.done():
            raise _Stopped

        exchange = Exchange(
            worker, spec, self._link, self._observer, self._settings, self._assignment.checkpoint
        )
        self._steered, earlier = exchange.steered, len(self._observer.calls)
        await lane.taint()
        try:
            request = prompts.request(chosen.unseen, conversation)
            verdict = await exchange.run(prompt, request, is_first=is_fresh)
        except Exception as cause:
            error = as_ally_error(cause)
            verdict = failed(error.code, error.message)
        main = [call for call in self._observer.calls[earlier:] if call.main_thread]
        if is_fresh and main and not prompt.images:
            own = main[0].estimated_tokens - len(prompt.text.encode()) // 4
            self._pool.own_tokens[spec.harness.id, self._setting.workspace.root] = own
        if verdict.failure and verdict.failure.code not in ("ABORTED", "MAX_TOKENS"):
            self._observer.answer.withdraw_latest()
        if doubt := verdict.doubt or _rejected_again(verdict, chosen, conversation):
            await lane.discard(doubt)
            return verdict

        answer = self._as_recorded() if verdict.status == STATUS_COMPLETED else ""
        watermark = decision.advance(
            chosen, conversation, spec.harness.id, answer, exchange.steered
        )
        watermark.native_id = worker.native_id
        watermark.fingerprint = fingerprint
        watermark.conditions = conditions
        watermark.context_tokens = context_tokens(main) or chosen.past.context_tokens
        await lane.commit(watermark)
        await self._mind_background(worker)
        return verdict

    async def _open(
        self, lane: HeldLane, spec: Spec, conversation: Conversation, fingerprint: bytes
    ) -> tuple[Decision, Worker]:
        watermark = await lane.claim(spec)
        if not watermark.ByteSize() and any(
            map(self._ran_in_this_lane, conversation.turns.values())
        ):
            watermark = Watermark(unusable="its earlier session is no longer kept")
        chosen = decision.decide(watermark, conversation, fingerprint, self._settings.lane_turns)
        chosen = decision.within_window(chosen, conversation, spec.limits)
        try:
            worker = await self._unless_stopped(
                lane.worker_for(spec, chosen.past.native_id or None)
            )
        except AllyError as error:
            if chosen.mode == LANE_MODE_FRESH or error.code not in NOT_RESUMED:
                raise
            chosen = decision.fresh(conversation, f"{spec.harness.name} no longer has its session")
            worker = await self._unless_stopped(lane.worker_for(spec, None))
        self._tell_news()
        self._ending.lane, self._ending.lane_reason = chosen.mode, chosen.reason
        self._warm = worker is self._running
        if not worker.prompted and (skipped := worker.setup.untrusted_files):
            self._link.notice(
                f"Skipped any hooks and MCP commands in {skipped}. `ally trust` lets them run."
            )
        return chosen, worker

    def _tell_news(self) -> None:
        for notice in self._pool.notices.pop(self._setting.session, ()):
            self._link.notice(notice)

    def _ran_in_this_lane(self, turn: TurnInfo) -> bool:
        setting = self._setting
        ours = setting.session, setting.harness, setting.choice.model, STATUS_COMPLETED
        return (turn.session, turn.harness, turn.model, turn.status) == ours

    def _as_recorded(self) -> str:
        """The answer as DSH's history will have it."""
        calls = (describe(Block(tool_call=it), {}) for it in self._errands.calls.values())
        return "\n\n".join(filter(None, [self._observer.answer.text, *calls]))

    async def _unless_stopped[T](self, work: Awaitable[T]) -> T:
        task = asyncio.ensure_future(work)
        racing: list[asyncio.Future[Any]] = [task, self._link.stop]
        await asyncio.wait(racing, return_when=asyncio.FIRST_COMPLETED)
        if task.cancel():
            await asyncio.gather(task, return_exceptions=True)
            raise _Stopped
        return task.result()

    async def _mind_background(self, worker: Worker) -> None:
        if all(it.kind == Activity.KIND_READ for it in self._observer.activities.values()):
            return
        if commands := (await worker.census()).commands:
            mark = worker.setup.confinement.mark
            await self._pool.patrol.linger(self._setting.workspace, mark, worker.has_commands)
        for command in commands:
            line = redact(background.command_line(command), 120)
            if self._assignment.delegation:
                self._link.notice(f"Ended with the delegated task that started it: {line}")
            elif self._settings.warm_lanes and command[0] not in worker.announced:
                worker.announced[command[0]] = line
                self._link.notice(f"Still running: {line} (/background lists and ends it)")


def _rejected_again(verdict: Verdict, chosen: Decision, conversation: Conversation) -> str:
    """A provider that rejects a resumed session twice running would reject it for ever."""
    previous = conversation.turns.get(chosen.past.turn)
    rejected = verdict.failure and verdict.failure.code == "INVALID_REQUEST"
    again = rejected and previous and previous.status == STATUS_ERROR
    return "the provider kept rejecting its session" if again else ""
