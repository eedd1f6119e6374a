"""One request for the model, over all its attempts."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing

from ally_protos.v1 import model_pb2 as pb
from ally_protos.v1.bridge_pb2 import CallRecord, CallRetrying, RouteEvent
from ally_protos.v1.host_pb2 import Finish, ModelRequest
from ally_protos.v1.turn_pb2 import Denial

from ..common.errors import AllyError
from ..common.provider_errors import OVERFLOW
from ..common.sandbox import refusals
from .lease import Lease
from .translation.failures import for_cli, for_user, is_transient, retry_delay_ms
from .translation.replay import calls_in
from .translation.request import CliRequest
from .uplink import Batches, Uplink
from .wires.writer import Writer

Send = Callable[[bytes], Awaitable[None]]

ANSWERED = (pb.STOP_REASON_DONE, pb.STOP_REASON_TOOL_CALLS, pb.STOP_REASON_MAX_TOKENS)

GIVEN_UP = "Ally has given up on this request."
"""It has none of the words at which a CLI would try again."""


class Call:
    def __init__(self, lease: Lease, emit: Callable[[RouteEvent], None]) -> None:
        self.lease = lease
        self.record = CallRecord(main_thread=True, reason=pb.STOP_REASON_ABORTED)
        self._emit = emit
        self._began = time.time()

    async def run(
        self,
        uplink: Uplink,
        cli_request: CliRequest,
        messages: Sequence[pb.Message],
        writer: Writer,
        send: Send,
    ) -> Finish:
        """Sends deltas as they come and returns the whole answer, or raises why there is none."""
        lease, info = self.lease, self.lease.settings.info
        self.record.main_thread = lease.main_thread.owns(cli_request)
        self.record.estimated_tokens = cli_request.tokens
        if lease.given_up and messages == lease.given_up:
            self.record.main_thread = False  # The first failure stays the cause.
            self.record.failure.CopyFrom(lease.cause)
            raise AllyError("BAD_REQUEST", GIVEN_UP)
        withheld = lease.settings.withhold_asides and not cli_request.toolbox.tools
        self.record.denials[:] = denials_in(messages)
        request = ModelRequest(
            session=self.lease.session,
            choice=lease.choice(cli_request.max_tokens, cli_request.tokens),
            system=cli_request.system,
            tools=cli_request.toolbox.tools,
        )
        retries = itertools.count()
        while True:
            finish = await self._attempt(
                uplink.stream(request, messages), writer, None if withheld else send
            )
            if finish.reason in ANSWERED:
                break
            if writer.delivered:
                self.record.resumable = is_transient(finish, info.retry)
            elif finish.failure.code == OVERFLOW and lease.lower_limit(request.choice, cli_request):
                continue
            elif (delay := retry_delay_ms(finish, info.retry, next(retries))) is not None:
                retrying = CallRetrying(failure=finish.failure, delay_ms=delay)
                self._emit(RouteEvent(call_retrying=retrying))
                await asyncio.sleep(delay / 1000)
                continue
            self.record.failure.CopyFrom(for_user(finish.failure, info.context_window))
            if is_transient(finish, info.retry):
                lease.given_up, lease.cause = messages, self.record.failure
            raise for_cli(self.record.failure, cli_request, info.context_window)
        if self.record.main_thread:
            lease.room.learn(cli_request.tokens, finish.usage)
            lease.had_request = lease.had_request or lease.holds_request(messages)
            self.record.had_request = lease.had_request
        self.record.aside = "".join(it.text for it in finish.content) if withheld else ""
        if calls_in(finish.content):
            await lease.tools_released.wait()
        self.record.reason = finish.reason
        # Some providers say "done" even of a reply with tool calls, which the CLI will run.
        if finish.reason != pb.STOP_REASON_MAX_TOKENS:
            calls = self.record.tool_calls = len(calls_in(finish.content))
            self.record.reason = pb.STOP_REASON_TOOL_CALLS if calls else pb.STOP_REASON_DONE
        return finish

    def fail(self, error: AllyError) -> None:
        aborted = error.code == "ABORTED"
        self.record.reason = pb.STOP_REASON_ABORTED if aborted else pb.STOP_REASON_ERROR
        if not self.record.HasField("failure"):
            self.record.failure.CopyFrom(pb.Failure(code=error.code, message=error.message))

    def summary(self) -> dict[str, object]:
        """For the log. A failure's message is left out, since a provider may quote the prompt."""
        return {
            "reason": pb.StopReason.Name(self.record.reason),
            "code": self.record.failure.code,
            "main_thread": self.record.main_thread,
            "began": self._began,
            "ms": round((time.time() - self._began) * 1000),
        }

    async def _attempt(self, batches: Batches, writer: Writer, send: Send | None) -> Finish:
        finish = None
        async with aclosing(batches):
            async for events in batches:
                if events and events[-1].HasField("finish"):
                    finish = events[-1].finish
                    self._count(finish)
                    # Deltas that come with a failure are withheld, which leaves room to retry.
                    if finish.reason not in ANSWERED:
                        continue
                if send:
                    await send(writer.deltas(events))
        if finish is None:
            raise AllyError("STREAM_CUT", "DSH ended the model's answer midway. Try again.")
        return finish

    def _count(self, finish: Finish) -> None:
        if finish.HasField("usage"):
            self.record.last_usage.CopyFrom(finish.usage)
            total = self.record.usage
            total.input += finish.usage.input
            total.output += finish.usage.output
            total.cache_read += finish.usage.cache_read
            total.cache_write += finish.usage.cache_write


def denials_in(messages: Sequence[pb.Message]) -> list[Denial.ValueType]:
    news = itertools.takewhile(lambda it: it.role != pb.ROLE_ASSISTANT, reversed(messages))
    results = (block.text for it in news if it.role == pb.ROLE_TOOL for block in it.content)
    return sorted({denial for text in results for denial in refusals.found_in(text)})
