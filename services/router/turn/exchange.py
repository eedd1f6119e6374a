"""Sees one prompt through to a verdict: with Stop, steering, a watchdog and second chances."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from typing import Any

import structlog

from ally_protos.v1.bridge_pb2 import BeginLease
from ally_protos.v1.model_pb2 import STOP_REASON_DONE
from ally_protos.v1.router_pb2 import TurnOutput
from ally_protos.v1.turn_pb2 import STATUS_ABORTED, STATUS_COMPLETED, STATUS_ERROR

from ...common import rpc
from ...common.clock import waking_timeout
from ...common.errors import AllyError
from ...common.provider_errors import OVERFLOW
from ...common.settings import Settings
from ..adapters.base import Ending, Prompt
from ..cli.worker import Spec, Worker
from ..prompt import budget, prompts
from ..prompt.conversation import Said, render
from ..redact import redact
from .checkpoint import Checkpoint
from .link import Link
from .observer import Observer
from .verdict import Verdict, failed, judge, request_lost, stopped
from .watchdog import TICKS

log = structlog.get_logger()

MAX_CONTINUATIONS = 3
MAX_STEERING = 0.05
"""Of the window. A longer message waits for the next step, where it is made to fit."""


class Exchange:
    def __init__(
        self,
        worker: Worker,
        spec: Spec,
        link: Link,
        observer: Observer,
        settings: Settings,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.steered: list[Said] = []
        """The messages that the CLI took as steering."""
        self._unseen = ""
        """The request, until the model has been shown it."""
        self._worker = worker
        self._spec = spec
        self._link = link
        self._observer = observer
        self._settings = settings
        self._checkpoint = checkpoint

    async def run(self, prompt: Prompt, request: str, *, is_first: bool) -> Verdict:
        """`request` is the part that the model must see. `is_first` is of the native session."""
        harness, answer = self._spec.harness, self._observer.answer
        self._unseen, continuations, nudged, repeated, overflowed = request, 0, False, False, False
        while True:
            verdict = await self._round(prompt)
            answer.flush()
            worked = bool(self._observer.activities)
            if verdict.resumable and continuations < MAX_CONTINUATIONS:
                continuations += 1
                answer.withdraw_latest()
                self._link.notice(f"The provider broke off; asking {harness.name} to go on.")
                words = prompts.GO_ON
            elif _overflowed(verdict) and not overflowed and (worked or not is_first):
                overflowed, words = True, prompts.AFTER_OVERFLOW
                answer.withdraw_latest()
                self._link.notice(f"The window is full; asking {harness.name} to go on.")
            elif verdict.status == STATUS_COMPLETED and self._unseen:
                answer.withdraw_latest()
                if repeated or not worked:
                    return request_lost(harness.name)
                repeated, words = True, prompts.ONCE_MORE + request
            elif self._observer.errands.end_the_step and not _really_failed(verdict):
                return Verdict(STATUS_COMPLETED)  # It has been told to stop, and need say nothing.
            elif not nudged and self._stopped_short(verdict):
                nudged = True
                words = prompts.FINISH_WITH_MARKER if harness.needs_end_marker else prompts.FINISH
            elif verdict.status == STATUS_COMPLETED and not answer.follows_tools:
                return failed("NO_ANSWER", f"{harness.name} gave no answer. Ask it to go on.")
            else:
                return verdict
            if self._link.stop.done():
                return stopped(verdict.doubt)
            prompt = Prompt(words, planning=prompt.planning, after_overflow=_overflowed(verdict))

    def _stopped_short(self, verdict: Verdict) -> bool:
        answer = self._observer.answer
        if not self._observer.activities:
            return False
        if verdict.failure:
            return verdict.failure.code == "EMPTY_RESPONSE"
        unmarked = self._spec.harness.needs_end_marker and not answer.marked
        return unmarked or not answer.follows_tools

    async def _round(self, prompt: Prompt) -> Verdict:
        route, calls = self._worker.route, self._observer.calls
        earlier = len(calls)
        setting = self._spec.setting
        taken = self._checkpoint and self._checkpoint.taken
        lease = BeginLease(
            hold_tools=bool(taken and not taken.done()),
            choice=setting.choice,
            info=setting.info,
            workspace=setting.workspace,
            reserved_commands=self._worker.setup.launch.reserved_commands,
            request=self._unseen,
            withhold_asides=self._spec.harness.prints_summaries,
            trace=rpc.trace.get(),
        )
        await route.begin(lease, partial(self._observer.route_event, route))
        if taken and lease.hold_tools:
            taken.add_done_callback(
                lambda _: route.release_tools() if not taken.cancelled() else None
            )
        log.info("prompt", began=time.time())
        running = asyncio.create_task(self._worker.adapter.prompt(prompt, self._observer.listener))
        steering = asyncio.create_task(self._steer())
        try:
            outcome = await self._supervise(running)
        finally:
            running.cancel()
            try:
                await route.end()
            finally:
                steering.cancel()  # Last, so that a message which the CLI just took is recorded.
        if any(call.had_request for call in calls[earlier:]):
            self._unseen = ""
        if isinstance(outcome, Verdict):
            return outcome
        main = [call.reason for call in calls[earlier:] if call.main_thread]
        self._observer.answer.flush()
        silent = main[-1:] == [STOP_REASON_DONE] and not self._observer.answer.follows_tools
        if silent and outcome.status == STATUS_ERROR:
            outcome = Ending(STATUS_COMPLETED)  # To some CLIs a blank reply is an error.
        setup = self._worker.setup
        detail = outcome.detail.replace(setup.token, "…").replace(setup.base_url, "the bridge")
        ending = replace(outcome, detail=redact(detail, 500))
        return judge(self._spec.harness.name, ending, calls[earlier:])

    async def _supervise(self, running: asyncio.Task[Ending]) -> Ending | Verdict:
        stop, lost, limit = self._link.stop, self._worker.route.lost, self._settings.silence_seconds
        watchdog = self._observer.watchdog
        while True:
            watched: list[asyncio.Future[Any]] = [running, stop, lost]
            await asyncio.wait(watched, timeout=limit / TICKS, return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                return running.result()
            if lost.done():
                raise lost.result()
            if stop.done():
                return await self._interrupt(running)
            if self._link.questions:
                watchdog.heard()
            if watchdog.tick():
                return failed(
                    "HARNESS_SILENT",
                    f"{self._spec.harness.name} was silent for {limit:g} s with nothing to wait "
                    "for, so it was stopped. Try again.",
                )

    async def _interrupt(self, running: asyncio.Task[Ending]) -> Ending | Verdict:
        try:
            async with waking_timeout(self._settings.stop_grace_seconds):
                await self._worker.adapter.interrupt()
                ending = await running
        except TimeoutError, AllyError:
            return stopped(doubt="it did not acknowledge Stop")
        # A step that completed before the interrupt arrived stays completed.
        return ending if ending.status == STATUS_COMPLETED else Ending(STATUS_ABORTED)

    async def _steer(self) -> None:
        while True:
            entry = await self._link.steering.get()
            said = render(entry, self._spec.harness.id, {})
            info = self._spec.limits
            too_long = budget.weight([said]) > info.context_window * MAX_STEERING
            if too_long or (said.images and not info.takes_images):
                continue  # It stays in DSH's inbox, and the next step deals with it.
            if await self._worker.adapter.steer(Prompt(prompts.steering(said), said.images)):
                self.steered.append(said)
                self._link.reach(TurnOutput(steered=[entry.id]))


def _overflowed(verdict: Verdict) -> bool:
    return bool(verdict.failure and verdict.failure.code == OVERFLOW)


def _really_failed(verdict: Verdict) -> bool:
    return bool(verdict.failure and verdict.failure.code != "EMPTY_RESPONSE")
