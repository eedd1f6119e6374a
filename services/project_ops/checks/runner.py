"""Runs a task, confined as a CLI is, and records how it ended."""

import asyncio
import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ally_protos.v1.host_pb2 import SANDBOX_MODE_READ_ONLY, JobStart, Workspace
from ally_protos.v1.host_pb2_grpc import HostStub
from ally_protos.v1.receipt_pb2 import Receipt

from ...common.confinement import Confinement, Confiner, OwnFolders
from ...common.errors import Refused
from ...common.folders import delete_tree
from ...common.peer import Peer
from ...common.sandbox import refusals
from ...common.sandbox.patrol import Patrol, Watched
from ...common.server import as_ally_error
from ..discovery.project import Project
from ..discovery.tasks import SHELL, Task
from ..workspace.tree import printable
from . import endings
from .evidence import Execution
from .job import ConfinedCommand, run_as_job
from .scope import Scope
from .workbench import Workbench

MAX_RUNNING = 64
OWN_PROGRAMS = (".venv/bin", "venv/bin", "node_modules/.bin")
"""Where a project has its tools, which its user would have on PATH."""

# The copy is made inside the sandbox, where a link that an agent planted leads to nothing private.
ON_A_COPY = """
mkdir "$1/copy"
tar -c --null -T "$1/files" -f - | tar -xf - -C "$1/copy"
cd "$1/copy"
git init -q
git add --all --force
git -c user.name=Ally -c user.email=ally@localhost commit -qn --no-gpg-sign -m Copy
cd "./$2"
shift 2
exec "$@"
"""


class Runner:
    def __init__(self, bench: Workbench, host: Peer[HostStub], confiner: Confiner) -> None:
        self._bench = bench
        self._host = host
        self._confiner = confiner
        self._patrol = Patrol(bench.env)
        self._running: dict[Execution, asyncio.Task[None]] = {}

    def start(
        self,
        scope: Scope,
        project: Project,
        task: Task,
        *,
        ask: bool,
        foreground: bool = True,
        by_ally: bool = False,
    ) -> Execution:
        if len(self._running) >= MAX_RUNNING:
            raise Refused("TOO_MANY_TASKS", f"{MAX_RUNNING} tasks are running. Wait for one.")
        execution = Execution(scope, project, task, foreground=foreground, by_ally=by_ally)
        self._bench.evidence.begin(execution)
        life = self._running[execution] = asyncio.create_task(self._run(execution, project, ask))
        life.add_done_callback(lambda _: self._finish(execution))
        return execution

    def abort(self, execution: Execution) -> None:
        if life := self._running.get(execution):
            life.cancel()

    async def close(self) -> None:
        lives = list(self._running.values())
        for life in lives:
            life.cancel()
        await asyncio.gather(*lives, return_exceptions=True)

    def _finish(self, execution: Execution) -> None:
        del self._running[execution]
        if execution.receipt.outcome == "running":
            execution.receipt.MergeFrom(Receipt(outcome="aborted", seconds=execution.seconds))
        self._bench.evidence.end(execution)

    async def _run(self, execution: Execution, project: Project, ask: bool) -> None:
        """Its receipt says "running" until the store has the ending."""
        try:
            ending = await self._attempt(execution, project, ask)
        except Exception as error:
            ending = _unavailable(execution, error)
        ending.seconds = execution.seconds
        whole = Receipt.FromString(execution.receipt.SerializeToString())
        whole.MergeFrom(ending)
        try:
            await self._bench.evidence.keep(execution, whole)
        except Exception as error:
            whole.MergeFrom(_unavailable(execution, error))
        execution.receipt = whole

    async def _attempt(self, execution: Execution, project: Project, ask: bool) -> Receipt:
        began, workspace = time.time_ns(), execution.scope.workspace
        # In the run's folder, which is swept even after a crash.
        tmp = self._bench.env.run.folder / f"tmp-{execution.receipt.id[:8]}"
        try:
            watched = Watched(lambda line: execution.hear(f"{line}\n"))
            async with self._patrol.watching(workspace, watched):
                outcome = await self._run_confined(execution, project, tmp, ask)
        finally:
            with suppress(OSError):
                await asyncio.to_thread(delete_tree, tmp)
        ending = _ending(execution, outcome)
        refused = refusals.found_in(execution.output) if outcome == "failed" else ()
        for remedy in refusals.remedies(refused, workspace):
            execution.hear(f"{remedy}\n")
            if not _can_write(workspace, execution.root) and not endings.has_failed_tests(
                execution.output
            ):
                ending = Receipt(outcome="unavailable", cause=remedy.removesuffix("."))
        after = await self._bench.project(execution.scope, execution.root)
        ending.changed_while_running.extend(map(printable, _touched(execution, after, began)))
        return ending

    async def _run_confined(
        self, execution: Execution, project: Project, tmp: Path, ask: bool
    ) -> str:
        scope, task = execution.scope, execution.task
        confinement = await self._confiner.confine(scope.workspace, OwnFolders(tmp), lasting=False)
        command = _command(confinement, project, task, tmp)
        place = os.path.normpath(Path(task.checkout, task.workspace))
        label = printable(task.command + ("" if place == "." else f" (in {place})"))
        start = JobStart(
            session=scope.session,
            label=label,
            ask=ask,
            check=printable(task.id) * execution.by_ally,
        )
        try:
            async with self._host() as host:
                return await run_as_job(host, start, command, execution)
        finally:
            await confinement.kill_all()


def _command(confinement: Confinement, project: Project, task: Task, tmp: Path) -> ConfinedCommand:
    root = project.snapshot.root
    cwd, argv = root / task.workspace, task.argv
    own = (str(it) for at in (cwd, root) for name in OWN_PROGRAMS if (it := at / name).is_dir())
    path = os.pathsep.join([*dict.fromkeys(own), *os.get_exec_path()])
    if not shutil.which(argv[0], path=path):
        raise Refused("NO_PROGRAM", f"{argv[0]} is not on PATH. Install it, and try again.")
    if task.on_copy:
        files = (f"./{it}\0" for it in project.snapshot.paths() if ".git" not in it.split("/"))
        (tmp / "files").write_bytes(os.fsencode("".join(files)))
        cwd, argv = root, (*SHELL, ON_A_COPY, "bash", str(tmp), task.workspace, *argv)
    # Without CI, many test runners would wait for more changes.
    variables = {"PATH": path, "CI": "true", "NO_COLOR": "1"}
    # Given inside the sandbox, as one such as LD_PRELOAD would otherwise act outside it.
    if assignments := [f"{name}={value}" for name, value in task.variables.items()]:
        argv = ("/usr/bin/env", *assignments, *argv)
    return ConfinedCommand(replace(confinement, cwd=cwd), argv, variables)


def _ending(execution: Execution, outcome: str) -> Receipt:
    output = execution.output
    if outcome == "timed-out":
        limit = execution.task.seconds
        execution.hear(f"\nStopped after {limit:g} s. `timeout` in ally.toml allows more.\n")
    if outcome == "failed" and (
        cause := endings.why_not_started(execution.receipt.exit_code, output)
    ):
        return Receipt(outcome="unavailable", cause=cause)
    is_test = outcome == "succeeded" and execution.task.purpose == "test"
    is_empty = is_test and execution.has_whole_output and endings.ran_no_tests(output)
    return Receipt(outcome=outcome, ran_no_tests=is_empty)


def _can_write(workspace: Workspace, root: Path) -> bool:
    """Not in a read-only session, nor in one that began in a subfolder."""
    folders = (workspace.policy.writable_root, *workspace.added_roots)
    return workspace.policy.mode != SANDBOX_MODE_READ_ONLY and any(
        map(root.is_relative_to, folders)
    )


def _unavailable(execution: Execution, error: Exception) -> Receipt:
    execution.hear(f"{(message := as_ally_error(error).message)}\n")
    return Receipt(outcome="unavailable", cause=printable(message.removesuffix(".")))


def _touched(execution: Execution, after: Project, began: int) -> list[str]:
    """Some of the task's inputs that changed while it ran.

    A file that was written with its old content counts only for a background task: the agent could
    have changed it and changed it back meanwhile.
    """
    task, snapshot = execution.task, after.snapshot
    if task.id not in after.tasks:
        return [task.manifest]
    is_same = after.source_digest(task) == execution.receipt.source_digest
    if execution.foreground and is_same:
        return []
    rewritten = () if execution.foreground else snapshot.touched_since(began)
    touched = after.inputs_among(task, [*snapshot.changed_since(began), *rewritten])
    return touched[:20] or ([] if is_same else ["a file"])
