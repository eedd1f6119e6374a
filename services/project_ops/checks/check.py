"""A whole round: plan, run the tasks side by side, judge."""

import asyncio
import os
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ally_protos.v1.project_ops_pb2 import (
    CheckEnded,
    CheckEvent,
    CheckPlan,
    CheckRequest,
    CheckVerdict,
    ListedTask,
)
from ally_protos.v1.receipt_pb2 import Receipt

from ..discovery.project import EVERYTHING
from ..discovery.tasks import Task, closure
from ..workspace.tree import printable
from .evidence import Execution
from .gate import Gate, unaccepted
from .planning import Plan, Planned
from .queue import Queue
from .runner import Runner
from .scope import Scope
from .workbench import Workbench

MAX_AT_ONCE = 8
"""DSH allows a session ten jobs."""


async def check(
    bench: Workbench, runner: Runner, scope: Scope, request: CheckRequest
) -> AsyncGenerator[CheckEvent]:
    bench.interested.add(scope.session)
    watch = bench.checkout(scope.root).watch

    async def planned() -> tuple[Plan, Gate]:
        # Outside a repository, a new session has nothing to compare the files with.
        is_whole = request.everything or not (request.in_turn or watch.repository)
        also = [EVERYTHING] if is_whole else []
        plan = await bench.plan(
            scope, "verify", also, request.base, all_if_unchanged=request.in_turn
        )
        return plan, Gate(scope.session, await bench.evidence.newest(scope.root))

    await watch.snapshot()
    plan, gate = await planned()
    due = _due(plan, gate, again=request.again)
    yield CheckEvent(plan=_shown(plan, due))
    if request.only_plan:
        return
    for step in plan.steps:
        if step.task.id not in due:
            yield CheckEvent(ended=CheckEnded(receipt=gate.receipt(step.task), reused=True))
    ask = request.in_turn and bench.env.settings.approvals == "ask"
    steps = [step for step in plan.steps if step.task.id in due]
    async with aclosing(_run(bench, runner, scope, steps, ask=ask)) as events:
        async for event in events:
            yield event
    plan, gate = await planned()
    found = gate.judge(plan)
    verdict = CheckVerdict(
        verdict=found.verdict, reasons=found.reasons, explanation=found.explanation
    )
    yield CheckEvent(verdict=verdict)


def _due(plan: Plan, gate: Gate, *, again: bool) -> set[str]:
    """A build runs whenever a task that reads its output does, since no receipt covers output."""
    uses = {it.task.id: [used.id for used in it.project.uses(it.task)] for it in plan.steps}
    return closure(
        (it.task.id for it in plan.steps if again or gate.fault(it.project, it.task)), uses
    )


async def _run(
    bench: Workbench, runner: Runner, scope: Scope, steps: list[Planned], *, ask: bool
) -> AsyncGenerator[CheckEvent]:
    queue = Queue(steps, room=1 if ask else min(MAX_AT_ONCE, max(4, os.process_cpu_count() or 1)))
    running: dict[asyncio.Task[bool], Execution] = {}
    try:
        while (step := queue.take()) or running:
            if not step:
                done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                execution = running.pop(done.pop())
                receipt = execution.receipt
                yield CheckEvent(ended=CheckEnded(receipt=receipt, output=execution.output))
                for task in queue.finish(execution.task, has_passed=receipt.outcome == "succeeded"):
                    skipped = Receipt(task=printable(task.id), outcome="skipped")
                    yield CheckEvent(ended=CheckEnded(receipt=skipped))
                continue
            yield CheckEvent(started=printable(step.task.id))
            # An earlier task may have changed the files.
            now = await bench.project(scope, step.project.snapshot.root)
            project = now if step.task.id in now.tasks else step.project
            execution = runner.start(scope, project, step.task, ask=ask, by_ally=True)
            running[asyncio.create_task(execution.ended.wait())] = execution
    finally:
        for execution in running.values():
            runner.abort(execution)


def _shown(plan: Plan, due: set[str]) -> CheckPlan:
    unrelated = (
        it for part in plan.parts for it in part.project.diagnostics if it not in plan.problems
    )
    notes = [
        *map(unaccepted, plan.unaccepted),
        *(note for part in plan.parts for note in part.project.notes),
        *(f"{it.message} These changes do not depend on it." for it in unrelated),
    ]
    return CheckPlan(
        changed_files=plan.changed_files,
        everything=EVERYTHING in plan.parts[0].changed,
        tasks=[_listed(it.task, it.why, unchanged=it.task.id not in due) for it in plan.steps],
        left_out=[_listed(task, why) for task, why in plan.left_out],
        diagnostics=[printable(it.message) for it in plan.problems],
        notes=map(printable, dict.fromkeys(notes)),
    )


def _listed(task: Task, why: str, *, unchanged: bool = False) -> ListedTask:
    return ListedTask(
        task=printable(task.id),
        purpose=task.purpose,
        command=printable(task.command),
        why=printable(why),
        manual=why == task.manual,
        unchanged=unchanged,
    )
