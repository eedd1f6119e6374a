"""Carries out the seven tools of `common.project_tools`. Their results are JSON, for a model."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

import msgspec

from ally_protos.v1.host_pb2 import SandboxMode
from ally_protos.v1.project_ops_pb2 import ToolRequest

from ...common import project_tools as given
from ...common.errors import Invalid, NotFound, Refused
from ...common.settings import suggest
from ...common.tool_schemas import read_arguments
from ..discovery.project import Project
from ..discovery.shell import commands
from ..discovery.tasks import Diagnostic, Task
from .evidence import Execution
from .gate import Fault, Gate
from .planning import Plan, Planned
from .runner import Runner
from .scope import Scope
from .search import Capability, search
from .workbench import Workbench

MAX_LISTED = 100
"""Of any list in a result, so that a large project does not flood the model."""

Json = dict[str, Any]


class ToolCaller:
    """Serves one call of a tool."""

    def __init__(
        self, bench: Workbench, runner: Runner, scope: Scope, request: ToolRequest
    ) -> None:
        self._bench = bench
        self._runner = runner
        self._scope = scope
        self._visible = request.visible_tools
        self._reserved = request.reserved_commands

    async def call(self, name: str, arguments_json: str) -> Json:
        if name not in given.TOOLS:
            raise NotFound(
                "UNKNOWN_TOOL", f"There is no tool {name!r}. {suggest(name, given.TOOLS)}"
            )
        arguments = read_arguments(name, given.TOOLS[name], arguments_json)
        tool: Callable[[Any], Awaitable[Json]] = getattr(self, name)
        return await tool(arguments)

    async def doctor(self, _: given.Doctor) -> Json:
        checkout = self._bench.checkout(self._scope.root)
        project = await checkout.project()
        mode = SandboxMode.Name(self._scope.workspace.policy.mode).removeprefix("SANDBOX_MODE_")
        return {
            "apiVersion": 1,
            "host": "DeepSeek Harness",
            "sandbox": mode.lower().replace("_", "-"),
            "changesFrom": "git and snapshots" if checkout.watch.repository else "snapshots",
            "files": sum(len(folder.hashes) for folder in project.snapshot.folders.values()),
            "tasks": len(project.tasks),
            **_diagnostics(project.diagnostics),
            "guidance": given.GUIDANCE,
        }

    async def task_list(self, arguments: given.TaskList) -> Json:
        projects = await self._bench.projects(self._scope)
        wanted = arguments.workspace and [_relative(arguments.workspace)]
        tasks = [
            (project, task)
            for project in projects
            for task in project.tasks.values()
            if not wanted or task.workspace in wanted
        ]
        return {
            **_listed("tasks", tasks, lambda found: _whole(*found)),
            **_diagnostics([it for project in projects for it in project.diagnostics]),
        }

    async def task_plan(self, arguments: given.TaskPlan) -> Json:
        plan, gate = await self._plan(arguments), await self._gate()
        left = [step for step in plan.steps if gate.fault(step.project, step.task)]
        affected = {step.task.workspace for step in plan.steps} - {""}
        return {
            "planDigest": plan.digest,
            "changedFiles": plan.changed_files,
            **_listed("affectedWorkspaces", sorted(affected)),
            **_listed("tasks", left, _brief),
            "alreadyPassed": len(plan.steps) - len(left),
            **_listed("manualTasks", plan.manual),
            **_diagnostics(plan.problems),
        }

    async def task_run(self, arguments: given.TaskRun) -> Json:
        project, task = _find(await self._bench.projects(self._scope), arguments.task_id)
        if arguments.manifest_digest != task.digest:
            raise Refused("MANIFEST_CHANGED", "That is not the task's manifestDigest. Plan again.")
        gate = await self._gate()
        for build in project.uses(task):
            if gate.fault(project, build):
                raise Refused("NOT_BUILT", f"It would use an old build. Run {build.id} first.")
        ask = self._bench.env.settings.approvals == "ask" or _is_reserved(task, self._reserved)
        foreground = arguments.mode == "foreground"
        execution = self._runner.start(self._scope, project, task, ask=ask, foreground=foreground)
        waits = {"foreground": given.MAX_WAIT_MS, "auto": arguments.wait_ms, "background": 0}
        return await self._report(execution, waits[arguments.mode])

    async def task_collect(self, arguments: given.TaskCollect) -> Json:
        if not (execution := self._bench.evidence.find(self._scope, arguments.receipt_id)):
            raise NotFound(
                "UNKNOWN_RECEIPT", "This session has no such receipt. Run the task again."
            )
        return await self._report(execution, arguments.wait_ms)

    async def verification_gate(self, arguments: given.VerificationGate) -> Json:
        plan = await self._plan(arguments)
        gate = await self._gate()
        found = gate.judge(plan)
        if arguments.plan_digest != plan.digest:
            found.faults.append(Fault("plan-digest-mismatch", "The plan has changed. Plan again."))
        if arguments.receipt_ids is not msgspec.UNSET:
            found.faults.extend(self._unproven(plan, gate, arguments.receipt_ids))
        return {
            "verdict": found.verdict,
            "explanation": found.explanation,
            "planDigest": plan.digest,
            **_listed("requiredTaskIds", [step.task.id for step in plan.steps]),
            **_listed("missingTaskIds", found.tasks("missing-receipt", "no-result")),
            **_listed("runningTaskIds", found.tasks("running-receipt")),
            **_listed("failedTaskIds", found.tasks("unsuccessful-receipt")),
            **_listed("staleTaskIds", found.tasks("manifest-changed", "execution-evidence-stale")),
            **_listed("manualTasks", plan.manual),
            "reasonCodes": found.reasons,
        }

    async def capability_search(self, arguments: given.CapabilitySearch) -> Json:
        tasks = (await self._bench.checkout(self._scope.root).project()).tasks.values()
        capabilities = [
            *(Capability("project-task", it.id, it.name, it.description) for it in tasks),
            *(
                Capability("tool", f"tool:{it.name}", it.name, it.description)
                for it in self._visible
            ),
        ]
        matches = search(arguments.query, capabilities)[: arguments.limit]
        return {
            "matches": [
                {**it._asdict(), "description": it.description[:200], "score": score, "reason": why}
                for score, why, it in matches
            ]
        }

    async def _report(self, execution: Execution, wait_ms: int) -> Json:
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(execution.ended.wait(), wait_ms / 1000)
        except asyncio.CancelledError:
            if execution.foreground:
                self._runner.abort(execution)
            raise
        return _progress(execution)

    async def _plan(self, arguments: given.TaskPlan | given.VerificationGate) -> Plan:
        also = [_relative(path) for path in arguments.changed_files]
        return await self._bench.plan(self._scope, arguments.goal, also)

    async def _gate(self) -> Gate:
        self._bench.interested.add(self._scope.session)
        return Gate(self._scope.session, await self._bench.evidence.newest(self._scope.root))

    def _unproven(self, plan: Plan, gate: Gate, shown: list[str]) -> Iterator[Fault]:
        """The receipts that an agent shows can only take a pass away."""
        newest = {found.id for step in plan.steps if (found := gate.receipt(step.task))}
        for id_ in set(shown) - newest:
            execution = self._bench.evidence.find(self._scope, id_)
            if not execution or any(step.task.id == execution.task.id for step in plan.steps):
                yield Fault("execution-evidence-stale", "A receipt is not its task's newest.")


def _find(projects: list[Project], task_id: str) -> tuple[Project, Task]:
    for project in projects:
        if task := project.tasks.get(task_id):
            return project, task
    problems = [it.message for project in projects for it in project.diagnostics[:5]]
    ids = [id_ for project in projects for id_ in project.tasks][:50]
    advice = " ".join(problems) or (suggest(task_id, ids) if ids else "It has none.")
    raise NotFound("UNKNOWN_TASK", f"The project has no task {task_id!r}. {advice}")


def _brief(step: Planned) -> Json:
    return {"id": step.task.id, "manifestDigest": step.task.digest, "dependsOn": step.waits_for}


def _progress(execution: Execution) -> Json:
    found = execution.receipt
    started = datetime.fromtimestamp(found.started_ms / 1000, UTC)
    receipt = {
        "receiptId": found.id,
        "taskId": found.task,
        "jobId": execution.job_id or None,
        "startedAt": started.isoformat(timespec="milliseconds"),
        "durationMs": int(execution.seconds * 1000),
        "outcome": found.outcome,
        "exitCode": found.exit_code if found.HasField("exit_code") else None,
        "freshness": "changed" if found.changed_while_running else "stable",
        "changedWhileRunning": list(found.changed_while_running) or None,
    }
    known = {name: value for name, value in receipt.items() if value is not None}
    return {"output": execution.read(), "receipt": known}


def _relative(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise Invalid(
            "BAD_PATH", f"{name!r} is not a path inside the project. Give a relative one."
        )
    return "/".join(path.parts)


def _is_reserved(task: Task, rules: Sequence[str]) -> bool:
    """Each CLI spells its rules differently, so only their words count, and in doubt it asks."""
    runs = (task.command, *(it.text for it in commands(task.command)))
    words = [" ".join(re.findall(r"[\w-]+", command)) for command in runs]
    beginnings = tuple(" ".join(re.findall(r"[\w-]+", rule)) for rule in rules)
    return any(command.startswith(beginnings) for command in words)


def _whole(project: Project, task: Task) -> Json:
    return {
        "id": task.id,
        "manifest": task.manifest,
        "manifestDigest": task.digest,
        "packageName": task.package_name or None,
        "purpose": task.purpose,
        "dependsOn": [other.id for other in project.prerequisites(task)],
        "automatic": not task.manual,
    }


def _diagnostics(diagnostics: Sequence[Diagnostic]) -> Json:
    return _listed("diagnostics", diagnostics, lambda found: found._asdict())


def _listed(name: str, items: Sequence[Any], show: Callable[[Any], Any] = str) -> Json:
    more = {f"{name}NotShown": len(items) - MAX_LISTED} if len(items) > MAX_LISTED else {}
    return {name: [show(item) for item in items[:MAX_LISTED]], **more}
