"""A project that declares no checks, so that they are taken from its manifests."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from hashlib import sha256

from ..workspace.tree import Snapshot
from . import names
from .catalogue import Catalogue, Effects
from .ci.lines import ci_lines
from .ecosystems import ECOSYSTEMS, python
from .manifests import Manifests
from .project import EVERYTHING, Project
from .shell import Command
from .tasks import CHECKS, Diagnostic, Task, closure

MAX_TASKS = 50_000
_UNUSUAL = "it has no usual check's name, and no CI runs it as one"
_STANDARD = "the project is set up for this tool"


class DiscoveredProject(Project):
    def __init__(self, snapshot: Snapshot, checkout: str = "") -> None:
        manifests, tasks = Manifests(snapshot), list[Task]()
        self._needs: dict[str, set[str]] = {"": set()}
        """For each workspace, those that it depends on directly. The root is the empty one."""
        listed = {""}
        for ecosystem in ECOSYSTEMS.values():
            found = ecosystem.discover(manifests)
            tasks += (_placed(it, checkout) for it in sorted(found.tasks, key=lambda it: it.id))
            listed |= found.needs.keys() - found.apart
            for workspace, needed in found.needs.items():
                self._needs.setdefault(workspace, set()).update(needed & found.needs.keys())
        self._apart = self._needs.keys() - listed
        if len(tasks) > MAX_TASKS:
            message = f"There are over {MAX_TASKS:,} tasks. Declare your checks in ally.toml."
            manifests.report("", "task-limit", message)
            tasks.clear()

        self.catalogue = Catalogue(manifests, tasks)
        self.ci = list(ci_lines(manifests))
        self._in_ci = {
            task.id: line.job
            for line in reversed(self.ci)
            for task in self.catalogue.plainly_called_by(line.folder, Command(line.script))
            if not line.obstacle and line.is_for_pull_requests
        }
        self._effects: dict[str, Effects] = {}
        super().__init__(
            snapshot, [self._judged(it) for it in tasks if it.argv], manifests.diagnostics
        )
        if self.ci:
            self.notes.append(
                "These checks are a guess. `ally check --init` takes them from the CI."
            )

    def is_check(self, task: Task) -> bool:
        return task.purpose in CHECKS

    def affected_by(self, paths: Collection[str]) -> dict[str, str]:
        causes = self._affected_workspaces(paths)
        return {
            id_: causes[it.workspace] for id_, it in self.tasks.items() if it.workspace in causes
        }

    def problems(self, paths: Collection[str]) -> list[Diagnostic]:
        affected = self._affected_workspaces(paths) if self.diagnostics else {}
        touched = set(map(self._workspace_of, paths)) if self.diagnostics else set()

        def matters(path: str) -> bool:
            # Without its kind at the root, it may be a stray, such as docs/package.json.
            is_alone = EVERYTHING not in paths and not self.snapshot.hash_of(
                posixpath.basename(path)
            )
            return self._workspace_of(path) in (touched if is_alone else affected)

        return [it for it in self.diagnostics if matters(it.path)]

    def source_digest(self, task: Task) -> str:
        reached = closure([task.workspace], self._inputs)
        if "" in reached:
            return self.snapshot.digest.hex()
        return sha256(b"".join(self._digests[name] for name in sorted({"", *reached}))).hexdigest()

    def inputs_among(self, task: Task, paths: Iterable[str]) -> list[str]:
        reached = {"", *closure([task.workspace], self._inputs)}
        return sorted({path for path in paths if self._workspace_of(path) in reached})

    def untested(self, paths: Collection[str], tests: Collection[Task]) -> list[str]:
        reached = {""}
        for source in {task.source for task in tests}:
            inside = closure({it.workspace for it in tests if it.source == source}, self._inputs)
            # pytest at the root says nothing of a package in JavaScript. A Makefile may.
            is_general = source in ("make", "just")
            reached.update(
                it for it in inside if is_general or source in self._checked_by.get(it, {source})
            )
        return sorted(path for path in paths if self._workspace_of(path) not in reached)

    def uses(self, task: Task) -> list[Task]:
        """The other ecosystems build what they need by themselves."""
        if task.source != "package" or task.purpose not in ("test", "typecheck", "build"):
            return []
        builds = self._nearest(task, "build")
        if task.purpose == "build":  # Less those that would make a cycle.
            return [
                it for it in builds if task.workspace not in closure([it.workspace], self._needs)
            ]
        own = self._automatic.get((task.source, task.workspace, "build"), [])
        proves = self._effects[task.id].proves if task.id in self._effects else set()
        return builds + [it for it in own if task.purpose == "test" and it.id not in proves]

    def prerequisites(self, task: Task) -> list[Task]:
        """Also the same kind of check in the packages that it needs."""
        return self.uses(task) + (self._nearest(task, task.purpose) if self.is_check(task) else [])

    def repeats(self, tasks: Collection[Task]) -> dict[str, str]:
        below = {
            (it.source, it.name) for it in self.tasks.values() if it.workspace and not it.manual
        }
        found = {
            task.id: "it only runs the same task in each workspace"
            for task in tasks
            if task.fans_out and (task.source, task.name) in below
        }
        neighbours = defaultdict(list)
        for task in tasks:
            neighbours[task.workspace].append(task)
        # Of two that do the same, the one with the longer name goes.
        for task in sorted(tasks, key=lambda it: (it.why == _STANDARD, len(it.name)), reverse=True):
            others = (it for it in neighbours[task.workspace] if it != task and it.id not in found)
            if other := next((it for it in others if self._covers(it, task)), None):
                found[task.id] = f"{other.id} runs it"
        return found

    def _judged(self, task: Task) -> Task:
        """With its purpose, and why it is a check or else manual."""
        name, is_standard = (
            task.name.removeprefix("poe:").removeprefix("hatch:"),
            bool(task.purpose),
        )
        if not (is_standard or task.id in self._in_ci or names.is_known(name)):
            return replace(task, purpose=Effects().purpose(name), manual=_UNUSUAL)
        script = [Command(task.command)] if is_standard else task.commands
        effects = self._effects[task.id] = self.catalogue.follow(task.workspace, script)
        purpose = task.purpose or effects.purpose(name)
        if (task.source, name) == ("make", "check") and not (
            effects.kinds & CHECKS or effects.called
        ):
            purpose = "test"  # By GNU's convention.
        why = ""
        if is_standard:
            why = _STANDARD
        elif names.is_known(name):
            why = "it has a check's name"
        elif task.id in self._in_ci and purpose in CHECKS and not effects.is_chore(name):
            why = f"the CI runs it ({self._in_ci[task.id]})"
        unknown = "" if why else _UNUSUAL
        # Tests and builds of one folder tend to share ports, databases and output files.
        shared = [f"tests in {task.workspace}"] if purpose in ("test", "build") else []
        locks = frozenset([task.id, *(it.id for it in effects.called), *shared])
        manual = task.manual or effects.hazard or unknown
        return replace(task, purpose=purpose, why=why, manual=manual, locks=locks)

    def _covers(self, task: Task, other: Task) -> bool:
        runs = self._effects[task.id]
        if other.purpose == "test" and task.purpose != "test":
            return False
        if other.why == _STANDARD and other.source == "python":
            return python.replaces(other, (it.core for it in runs.programs if it.certain))
        return other.id in runs.proves or runs.covers(self._effects[other.id])

    def _workspace_of(self, path: str) -> str:
        while path not in self._needs:
            path = posixpath.dirname(path)
        return path

    def _affected_workspaces(self, paths: Collection[str]) -> dict[str, str]:
        """A file of no workspace affects all but those apart, and any file affects the root."""
        causes = {self._workspace_of(path): path for path in sorted(paths, reverse=True)}
        if "" in causes:
            causes = dict.fromkeys(self._needs.keys() - self._apart, causes[""]) | causes
        pending = list(causes)
        while pending:
            workspace = pending.pop()
            new = [it for it in self._dependants.get(workspace, ()) if it not in causes]
            causes |= dict.fromkeys(new, causes[workspace])
            pending += new
        return causes

    def _nearest(self, task: Task, purpose: str) -> list[Task]:
        """Tasks of that purpose in its dependencies, or in theirs where one has none."""
        found: list[Task] = []
        seen, pending = {task.workspace}, [task.workspace]
        while pending:
            for needed in sorted(self._needs[pending.pop()] - seen):
                seen.add(needed)
                if tasks := self._automatic.get((task.source, needed, purpose)):
                    found += tasks
                else:
                    pending.append(needed)
        return found

    @cached_property
    def _automatic(self) -> dict[tuple[str, str, str], list[Task]]:
        automatic = [task for task in self.tasks.values() if not task.manual]
        needless = self.repeats([task for task in automatic if self.is_check(task)])
        tasks = defaultdict(list)
        for task in automatic:
            if not task.fans_out and task.id not in needless:
                tasks[task.source, task.workspace, task.purpose].append(task)
        return tasks

    @cached_property
    def _checked_by(self) -> dict[str, set[str]]:
        """The sources of each workspace's checks, if it has any."""
        sources = defaultdict(set)
        for task in filter(self.is_check, self.tasks.values()):
            sources[task.workspace].add(task.source)
        return sources

    @cached_property
    def _inputs(self) -> dict[str, set[str]]:
        """A workspace also reads those that lie inside it."""
        inputs = {workspace: set(needed) for workspace, needed in self._needs.items()}
        for workspace in filter(None, self._needs):
            inputs[self._workspace_of(posixpath.dirname(workspace))].add(workspace)
        return inputs

    @cached_property
    def _dependants(self) -> dict[str, list[str]]:
        dependants = defaultdict(list)
        for workspace, inputs in self._inputs.items():
            for needed in inputs:
                # One that stands apart gets the project's packages from a registry, if at all.
                if needed in self._apart or workspace not in self._apart:
                    dependants[needed].append(workspace)
        return dependants

    @cached_property
    def _digests(self) -> dict[str, bytes]:
        hashes = {workspace: sha256() for workspace in self._needs}
        for path, folder in self.snapshot.folders.items():
            hashes[self._workspace_of(path)].update(folder.digest)
        return {workspace: found.digest() for workspace, found in hashes.items()}


def _placed(task: Task, checkout: str) -> Task:
    return replace(task, checkout=checkout) if checkout else task
