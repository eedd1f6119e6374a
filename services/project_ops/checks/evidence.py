"""The record of what was really run: the runs of this process, and the receipts in the store."""

import asyncio
import time
import uuid
from pathlib import Path

from ally_protos.v1.lanes_pb2 import FolderRef
from ally_protos.v1.lanes_pb2_grpc import LanesStub
from ally_protos.v1.receipt_pb2 import Authorship, CheckRecords, Receipt

from ...common.peer import Peer
from ..discovery.project import Project
from ..discovery.tasks import Task
from ..workspace.tree import printable
from .scope import Scope

MAX_EXECUTIONS = 2000
MAX_OUTPUT = 16_000
"""The characters of output that an execution keeps, from its end."""

FAILURES = ("failed", "timed-out")
"""The outcomes that speak against the code."""


class Execution:
    def __init__(
        self, scope: Scope, project: Project, task: Task, *, foreground: bool, by_ally: bool
    ) -> None:
        self.scope = scope
        self.task = task
        self.root = project.snapshot.root
        self.by_ally = by_ally
        """No agent asked for it."""
        self.foreground = foreground
        """The agent asked to wait for it."""
        self.receipt = Receipt(
            id=str(uuid.uuid4()),
            task=printable(task.id),
            session=scope.session,
            started_ms=time.time_ns() // 10**6,
            outcome="running",
            manifest_digest=task.digest,
            source_digest=project.source_digest(task),
        )
        self.job_id = ""
        self.output = ""
        self.ended = asyncio.Event()
        self._unread = 0
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return self.receipt.seconds or time.monotonic() - self._began

    @property
    def has_whole_output(self) -> bool:
        return len(self.output) <= MAX_OUTPUT

    def hear(self, more: str) -> None:
        self.output, self._unread = self.output + more, self._unread + len(more)
        if not self.has_whole_output:
            self.output = f"…{self.output[-MAX_OUTPUT:]}"

    def read(self) -> str:
        unread, self._unread = self.output[-self._unread :] if self._unread else "", 0
        return unread


class Evidence:
    def __init__(self, lanes: Peer[LanesStub]) -> None:
        self._lanes = lanes
        self._executions: dict[str, Execution] = {}
        self._running: dict[tuple[Path, str], Execution] = {}
        """The newest of each task."""

    def begin(self, execution: Execution) -> None:
        """While it runs, an older success of its task does not count."""
        if len(self._executions) >= MAX_EXECUTIONS:
            del self._executions[next(k for k, it in self._executions.items() if it.ended.is_set())]
        self._executions[execution.receipt.id] = execution
        self._running[_key(execution)] = execution

    async def keep(self, execution: Execution, receipt: Receipt) -> None:
        if self._running.get(_key(execution)) is not execution:
            return
        root = execution.scope.root
        if receipt.outcome not in ("succeeded", *FAILURES):
            # A run with no result does not wipe out a failure on the same files.
            earlier = (await self.records(root)).receipts
            same = (it for it in earlier if it.source_digest == receipt.source_digest)
            if any(it.task == receipt.task and it.outcome in FAILURES for it in same):
                return
        await self._put(CheckRecords(folder=printable(str(root)), receipts=[receipt]))

    def end(self, execution: Execution) -> None:
        if self._running.get(_key(execution)) is execution:
            del self._running[_key(execution)]
        execution.ended.set()

    def find(self, scope: Scope, receipt_id: str) -> Execution | None:
        execution = self._executions.get(receipt_id)
        return execution if execution and execution.scope.session == scope.session else None

    async def newest(self, root: Path) -> dict[str, Receipt]:
        """By the task's id."""
        running = {task: it.receipt for (at, task), it in self._running.items() if at == root}
        return {it.task: it for it in (await self.records(root)).receipts} | running

    async def records(self, root: Path) -> CheckRecords:
        async with self._lanes() as lanes:
            return await lanes.GetCheckRecords(FolderRef(folder=printable(str(root))))

    async def set_authorship(self, root: Path, authorship: Authorship) -> None:
        await self._put(CheckRecords(folder=printable(str(root)), authorship=authorship))

    async def _put(self, records: CheckRecords) -> None:
        async with self._lanes() as lanes:
            await lanes.PutCheckRecords(records)


def _key(execution: Execution) -> tuple[Path, str]:
    return execution.scope.root, execution.receipt.task
