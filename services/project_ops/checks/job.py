"""Runs a command here and shows it as a DSH job, which the user can approve, read and stop."""

import asyncio
import codecs
import os
import signal
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from subprocess import DEVNULL
from typing import cast

from ally_protos.v1.host_pb2 import JobInput, JobStart
from ally_protos.v1.host_pb2_grpc import HostStub

from ...common.confinement import Confinement
from .evidence import Execution

LAST_OUTPUT_SECONDS = 0.2
"""How long output may trail the exit. A task can leave a process that holds the pipe open."""


class ConfinedCommand(asyncio.SubprocessProtocol):
    def __init__(
        self, confinement: Confinement, argv: Sequence[str], variables: Mapping[str, str]
    ) -> None:
        self.exit_code: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        """Negative if a signal ended it."""
        self._confinement = confinement
        self._argv = argv
        self._variables = variables
        self._transport: asyncio.SubprocessTransport | None = None

    async def output(self) -> AsyncGenerator[str]:
        """Starts it, and yields stdout and stderr in the order written, until it has exited."""
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        reading, writing = os.pipe()
        pipe, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(reading, "rb", buffering=0)
        )
        try:
            try:
                await self._confinement.launch(
                    self._argv, self, self._variables, stdin=DEVNULL, stdout=writing, stderr=writing
                )
            finally:
                os.close(writing)
            self.exit_code.add_done_callback(
                lambda _: loop.call_later(LAST_OUTPUT_SECONDS, pipe.close)
            )
            decode = codecs.getincrementaldecoder("utf-8")("replace").decode
            while data := await reader.read(2**16):
                yield decode(data)
            await asyncio.shield(self.exit_code)
        finally:
            pipe.close()
            if self._transport and not self.exit_code.done():
                with suppress(ProcessLookupError):  # The group has any child that lost our mark.
                    os.killpg(self._transport.get_pid(), signal.SIGKILL)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def process_exited(self) -> None:
        assert self._transport
        self.exit_code.set_result(cast(int, self._transport.get_returncode()))
        self._transport.close()


async def run_as_job(
    host: HostStub, start: JobStart, command: ConfinedCommand, execution: Execution
) -> str:
    """Returns the outcome. The caller ends whatever is still running then."""
    inputs: asyncio.Queue[JobInput] = asyncio.Queue(1)

    async def sending() -> AsyncGenerator[JobInput]:
        yield JobInput(start=start)
        while (given := await inputs.get()).HasField("output"):
            yield given
        yield given

    async def relay() -> None:
        async with aclosing(command.output()) as output:
            async for text in output:
                execution.hear(text)
                await inputs.put(JobInput(output=text))
        await inputs.put(JobInput(exit_code=_as_a_shell_says(command.exit_code.result())))

    async with AsyncExitStack() as undo:
        call = host.HoldJob(sending())
        undo.callback(call.cancel)
        events = aiter(call)
        if (first := await anext(events)).declined:
            return "declined"
        execution.job_id = first.job_id
        relaying = asyncio.create_task(relay())
        undo.push_async_callback(_cancel, relaying)
        ending = asyncio.ensure_future(anext(events, None))
        undo.callback(ending.cancel)
        done, _ = await asyncio.wait(
            [relaying, ending], timeout=execution.task.seconds, return_when=asyncio.FIRST_COMPLETED
        )
        if not done:
            return "timed-out"
        if relaying.done():
            relaying.result()  # Raises if the command could not be started.
        killed = await ending
    if killed or not command.exit_code.done():
        return "aborted"
    # The exit code alone gives a pass: what a task prints proves nothing.
    execution.receipt.exit_code = code = _as_a_shell_says(command.exit_code.result())
    return "failed" if code else "succeeded"


def _as_a_shell_says(code: int) -> int:
    return code if code >= 0 else 128 - code


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
