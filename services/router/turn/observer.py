"""Hears a CLI and its route during a step: passes events on, and keeps the record."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from ally_protos.v1.bridge_pb2 import CallRecord, RouteEvent
from ally_protos.v1.model_pb2 import ToolCall
from ally_protos.v1.router_pb2 import Setting
from ally_protos.v1.turn_pb2 import (
    OUTCOME_FAILED,
    OUTCOME_RUNNING,
    Activity,
    Todo,
    Todos,
    TurnEvent,
)

from ..adapters.base import Listener
from ..cli.route import RouteHandle
from ..prompt.ledger import relative
from ..redact import printed, redact
from .answer import AnswerText
from .asker import Asker
from .errands import Errands
from .link import Link
from .watchdog import Watchdog

MAX_SUBJECT = 400


class Observer:
    def __init__(
        self,
        link: Link,
        setting: Setting,
        asker: Asker,
        errands: Errands,
        on_activity: Callable[[], None],
    ) -> None:
        self.answer = AnswerText(lambda text: link.emit(TurnEvent(text=text)), link.blocks)
        self.watchdog = Watchdog()
        self.errands = errands
        self.activities: dict[str, Activity] = {}
        self.calls: list[CallRecord] = []
        self.listener = Listener(
            text=self.answer.append,
            settle=self.answer.settle,
            thinking=lambda text: link.emit(TurnEvent(thinking=text)),
            activity=self._activity,
            approve=lambda permission: self._answered(asker.approve(permission)),
            choose=lambda choice: self._answered(asker.choose(choice)),
            heard=self.watchdog.heard,
            notice=link.notice,
            todos=self._todos,
            begin_planning=errands.begin_planning,
            present=errands.present,
        )
        self._answering: set[asyncio.Task[None]] = set()
        self._link = link
        self._setting = setting
        self._on_activity = on_activity

    def route_event(self, route: RouteHandle, event: RouteEvent) -> None:
        self.watchdog.heard()
        if event.HasField("call_started"):
            self.watchdog.call_started()
        elif event.HasField("call_ended"):
            self.watchdog.call_ended(event.call_ended)
            self.calls.append(event.call_ended)
            self.answer.exclude(event.call_ended.aside)
        elif event.HasField("tool_called"):
            self._answering.add(asyncio.create_task(self._answer(route, event.tool_called)))
        else:
            retry = event.call_retrying
            seconds = retry.delay_ms / 1000
            self._link.notice(
                f"The provider failed ({retry.failure.code}); retry in {seconds:.1f} s."
            )

    async def _answer(self, route: RouteHandle, call: ToolCall) -> None:
        route.answer(await self.errands.answer(call))

    def _todos(self, todos: Sequence[Todo]) -> None:
        self._link.emit(TurnEvent(todos=Todos(items=todos)))

    def _activity(self, activity: Activity) -> None:
        if is_new := activity.id not in self.activities:
            self.answer.tool_started()
        self.watchdog.tool_reported(activity, is_new=is_new)
        event = TurnEvent(activity=activity)
        safe, cwd = event.activity, self._setting.workspace.root
        safe.paths[:] = [redact(relative(path, cwd), MAX_SUBJECT) for path in activity.paths]
        subject = activity.subject
        if activity.kind != Activity.KIND_COMMAND:
            subject = ", ".join(safe.paths) or (subject and relative(subject, cwd))
        safe.subject = redact(subject, MAX_SUBJECT)
        safe.output = printed(activity.output) if activity.kind == Activity.KIND_COMMAND else ""
        if self._link.stop.done() and safe.outcome == OUTCOME_FAILED:
            # Stop has ended it. Some CLIs call that a failure, with words that are for the model.
            safe.outcome, safe.output = OUTCOME_RUNNING, ""
            safe.ClearField("exit_code")
        self.activities[safe.id] = safe
        self._link.emit(event)
        self._on_activity()

    async def _answered[T](self, asking: Awaitable[T]) -> T:
        """The time in which a CLI waited for us does not count as its silence."""
        answer = await asking
        self.watchdog.heard()
        return answer
