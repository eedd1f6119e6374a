"""What the checks keep in memory about projects, and how a session's plan is made from it."""

import asyncio
import os
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from ...common.errors import Invalid, Refused
from ...common.sandbox.policy import trusted_program
from ...common.service import Environment
from ..discovery.declared import DeclaredProject
from ..discovery.discovered import DiscoveredProject
from ..discovery.ecosystems import ROOT_FILES
from ..discovery.project import EVERYTHING, Project
from ..discovery.tasks import Diagnostic
from ..workspace.tree import Snapshot, Tree
from ..workspace.watch import Watch
from . import authorship, checkouts
from .evidence import Evidence
from .planning import Part, Plan, make_plan
from .scope import Scope

MAX_CHECKOUTS = 8
"""One that is dropped has to be hashed again."""


class Checkout:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.redefined: dict[str, int] = {}
        """When each check that was seen before last changed its definition, or lost it."""
        self._read: tuple[Snapshot, str, asyncio.Task[Project]] | None = None
        self._known: Project | None = None

    async def project(self, label: str = "") -> Project:
        """As it is now. The manifests are read once for each snapshot."""
        snapshot = await self.watch.snapshot()
        if not self._read or self._read[0] is not snapshot or self._read[1] != label:
            reading = asyncio.to_thread(self._project_in, snapshot, label)
            self._read = snapshot, label, asyncio.create_task(reading)
        return await asyncio.shield(self._read[2])

    def _project_in(self, snapshot: Snapshot, label: str) -> Project:
        project = DeclaredProject.read(snapshot, label) or DiscoveredProject(snapshot, label)
        if not label:
            known, self._known = self._known, project
            for task in filter(known.is_check, known.tasks.values()) if known else ():
                if task.id not in project.tasks or project.tasks[task.id].digest != task.digest:
                    self.redefined[task.id] = snapshot.changed_at(task.manifest)
        return project


class Workbench:
    def __init__(self, env: Environment, evidence: Evidence) -> None:
        self.env = env
        self.evidence = evidence
        self.interested: set[str] = set()
        """The sessions that have asked for a verdict."""
        self.checkout = lru_cache(MAX_CHECKOUTS)(self._checkout)

    async def projects(self, scope: Scope) -> list[Project]:
        """The session's own, and then that of each other checkout in which it has worked."""
        own = self.checkout(scope.root)
        project, git = await own.project(), self._git(scope.root)
        others = await asyncio.to_thread(
            checkouts.worked_in, scope, own.watch.repository, git, self.env.settings.writable_roots
        )
        labels = {root: os.path.relpath(root, scope.root) for root in others}
        return [project, *[await self.checkout(it).project(labels[it]) for it in others]]

    async def plan(
        self,
        scope: Scope,
        goal: str = "verify",
        also: Collection[str] = (),
        base: str = "",
        *,
        all_if_unchanged: bool = False,
    ) -> Plan:
        """For what is uncommitted, and all that the session has changed, committed or not."""
        own, *others = projects = await self.projects(scope)
        problems: list[Diagnostic] = []
        changes = [await self._changed(scope, project, problems) for project in projects]
        changes[0].update(also, await self._since(scope, base) if base else ())
        if all_if_unchanged and not any(changes):
            changes[0].add(EVERYTHING)
        plan = await asyncio.to_thread(
            make_plan, list(map(Part, projects, changes, strict=True)), goal
        )
        plan.problems += problems
        plan.is_declared_by_agent = not await authorship.is_users(
            self.evidence, scope, own.snapshot
        )
        plan.is_declared_by_agent |= any(
            authorship.is_suspect(other.snapshot, own.snapshot, scope) for other in others
        )
        return plan
        return plan

    async def _changed(
        self, scope: Scope, project: Project, problems: list[Diagnostic]
    ) -> set[str]:
        snapshot = project.snapshot
        watch = self.checkout(snapshot.root).watch
        try:
            uncommitted = await watch.uncommitted(scope.session)
        except Refused as error:
            problems.append(Diagnostic(".git", "unreadable-repository", error.message))
            uncommitted = {EVERYTHING}
        # Git also names the litter that a project without a .gitignore has.
        real = (
            it
            for it in uncommitted
            if snapshot.knows(it) or not os.path.lexists(snapshot.root / it)
        )
        return {*real, *snapshot.changed_since(scope.since_ns)}

    async def _since(self, scope: Scope, base: str) -> set[str]:
        if not (repository := self.checkout(scope.root).watch.repository):
            raise Invalid("BAD_BASE", f"{scope.root} is not in a git repository. Leave --base out.")
        return await asyncio.to_thread(repository.committed_since, base)

    def _checkout(self, root: Path) -> Checkout:
        home = self.env.home
        return Checkout(
            Watch(Tree(root, [home.root, home.tools, home.dsh], ROOT_FILES, self._git(root)))
        )

    def _git(self, root: Path) -> str | None:
        return trusted_program("git", [root], self.env.home, os.environ)
