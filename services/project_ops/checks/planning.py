"""Which tasks a set of changed files calls for, and in what order."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from pathlib import Path
from typing import NamedTuple

from ..discovery.project import Project
from ..discovery.tasks import Diagnostic, Task, digest

NOT_AFFECTED = "no change affects it"


class Planned(NamedTuple):
    project: Project
    task: Task
    waits_for: list[str]
    why: str


class ChangedProject(NamedTuple):
    """One checkout, and what has changed in it."""

    project: Project
    changed: Collection[str]


@dataclass
class Plan:
    parts: list[ChangedProject]
    steps: list[Planned] = field(default_factory=list)
    left_out: list[tuple[Task, str]] = field(default_factory=list)
    """Checks that are not planned, and why."""
    problems: list[Diagnostic] = field(default_factory=list)
    digest: str = ""
    unaccepted: list[Path] = field(default_factory=list)
    """The roots whose ally.toml may be an agent's."""

    @property
    def changed_files(self) -> int:
        return sum(len(part.changed) for part in self.parts)

    @property
    def manual(self) -> list[str]:
        return [task.id for task, why in self.left_out if why == task.manual]


def make_plan(parts: list[ChangedProject], goal: str) -> Plan:
    plan = Plan(parts)
    for project, changed in parts:
        causes = project.affected_by(changed)
        fitting = [task for task in project.tasks.values() if _fits(project, task, goal)]
        wanted = [task for task in fitting if task.id in causes and not task.manual]
        needless = project.repeats(wanted)
        chosen = {
            task.id: f"{task.why}; {causes[task.id] or 'all'} counts as changed"
            for task in wanted
            if task.id not in needless
        }
        steps = list(_with_prerequisites(project, chosen))
        planned = {step.task.id for step in steps}
        plan.steps += steps
        plan.left_out += (
            (task, task.manual or needless[task.id] if task.id in causes else NOT_AFFECTED)
            for task in fitting
            if task.id not in planned
        )
        plan.problems += project.problems(changed)
    snapshots = [project.snapshot.digest for project, _ in parts]
    plan.digest = digest(goal, snapshots, [step.task.id for step in plan.steps])
    return plan


def _fits(project: Project, task: Task, goal: str) -> bool:
    is_build = task.purpose == "build"
    return is_build if goal == "build" else project.is_check(task) or (goal == "all" and is_build)


def _with_prerequisites(project: Project, chosen: Mapping[str, str]) -> Iterator[Planned]:
    reasons, waits_for, pending = dict(chosen), {}, list(chosen)
    while pending:
        id_ = pending.pop()
        waits_for[id_] = [other.id for other in project.prerequisites(project.tasks[id_])]
        new = [other for other in dict.fromkeys(waits_for[id_]) if other not in reasons]
        reasons |= dict.fromkeys(new, f"{id_} needs it")
        pending += new
    for task in _in_order(project, waits_for):
        yield Planned(project, task, waits_for[task.id], reasons[task.id])


def _in_order(project: Project, waits_for: dict[str, list[str]]) -> Iterable[Task]:
    _cut_cycles(waits_for)
    (sorter := TopologicalSorter(waits_for)).prepare()
    ready: list[tuple[bool, str]] = []
    while sorter.is_active():
        for id_ in sorter.get_ready():
            heappush(ready, (not project.tasks[id_].workspace, id_))
        yield (task := project.tasks[heappop(ready)[1]])
        sorter.done(task.id)


def _cut_cycles(waits_for: dict[str, list[str]]) -> None:
    """Packages that need each other for their tests are common, so a cycle is cut, not refused."""
    entered: set[str] = set()
    left: set[str] = set()
    pending = [(id_, False) for id_ in sorted(waits_for)]
    while pending:
        id_, is_leaving = pending.pop()
        if is_leaving:
            left.add(id_)
        elif id_ not in entered:
            entered.add(id_)
            waits_for[id_] = [it for it in waits_for[id_] if it in left or it not in entered]
            pending += [(id_, True), *((it, False) for it in waits_for[id_])]
