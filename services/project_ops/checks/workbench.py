"""The checkouts that a session works in, and how its plan is made from them."""

import asyncio
import os
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from ally_protos.v1.host_pb2 import Workspace

from ...common.confinement import existing_root
from ...common.errors import Invalid, Refused
from ...common.sandbox.policy import trusted_program
from ...common.service import Environment
from ..discovery.declaration import FILE
from ..discovery.ecosystems import ROOT_FILES
from ..discovery.project import EVERYTHING, Project
from ..discovery.tasks import Diagnostic
from ..workspace.tree import Snapshot, Tree
from ..workspace.watch import Watch
from . import elsewhere
from .authorship import Authors
from .checkout import Checkout
from .evidence import Evidence
from .planning import ChangedProject, Plan, make_plan
from .scope import Scope, root_around

MAX_CHECKOUTS = 8
"""One that is dropped has to be hashed again."""
MAX_SESSIONS = 10_000


class Workbench:
    def __init__(self, env: Environment, evidence: Evidence) -> None:
        self.env = env
        self.evidence = evidence
        self.authors = Authors(evidence, env.home.open_turns)
        self.interested: set[str] = set()
        """The sessions that have asked for a verdict."""
        self.checkout = lru_cache(MAX_CHECKOUTS)(self._checkout)
        # A session keeps its root, or deleting an ally.toml would lead to another project's checks.
        self._root = lru_cache(MAX_SESSIONS)(lambda _began, folder: root_around(folder))

    def scope(self, session: str, workspace: Workspace) -> Scope:
        return Scope(session, workspace, self._root(workspace.since_ms, existing_root(workspace)))

    async def others(self, scope: Scope) -> list[Path]:
        """The other checkouts in which the session has worked."""
        repository, roots = (
            self.checkout(scope.root).watch.repository,
            self.env.settings.writable_roots,
        )
        return await asyncio.to_thread(elsewhere.worked_in, scope, repository, self._git, roots)

    async def projects(self, scope: Scope) -> list[Project]:
        own = await self.checkout(scope.root).project()
        return [own, *[await self.project(scope, root) for root in await self.others(scope)]]

    async def project(self, scope: Scope, root: Path) -> Project:
        """A worktree is held to the session's own ally.toml, which may not even be committed."""
        if root == scope.root:
            return await self.checkout(root).project()
        own = await self.checkout(scope.root).watch.snapshot()
        declared_in = own if self._borrows(own, root) else None
        return await self.checkout(root).project(os.path.relpath(root, scope.root), declared_in)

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
        projects, problems = await self.projects(scope), list[Diagnostic]()
        own = projects[0].snapshot
        changes = [await self._changed(scope, it.snapshot, problems) for it in projects]
        changes[0].update(also, _with_contents(own, await self._since(scope, base)) if base else ())
        if all_if_unchanged and not any(changes):
            changes[0].add(EVERYTHING)
        parts = list(map(ChangedProject, projects, changes, strict=True))
        plan = await asyncio.to_thread(make_plan, parts, goal)
        plan.problems += problems
        plan.unaccepted = [
            it.snapshot.root
            for it in projects
            if not self._borrows(own, it.snapshot.root)
            and not await self.authors.is_users(it.snapshot, scope.since_ns)
        ]
        return plan

    def _borrows(self, own: Snapshot, root: Path) -> bool:
        repository = self.checkout(own.root).watch.repository
        return bool(own.hash_of(FILE) and repository and root in repository.other_checkouts())

    async def _changed(
        self, scope: Scope, snapshot: Snapshot, problems: list[Diagnostic]
    ) -> set[str]:
        try:
            by_git = (await self.checkout(snapshot.root).outset(scope)).changed
        except Refused as error:
            problems.append(Diagnostic(".git", "unreadable-repository", error.message))
            by_git = {EVERYTHING}
        # Git also names the litter that a project without a .gitignore has.
        real = (
            it for it in by_git if snapshot.knows(it) or not os.path.lexists(snapshot.root / it)
        )
        return {*_with_contents(snapshot, real), *snapshot.changed_since(scope.since_ns)}

    async def _since(self, scope: Scope, base: str) -> set[str]:
        if not (repository := self.checkout(scope.root).watch.repository):
            raise Invalid("BAD_BASE", f"{scope.root} is not in a git repository. Leave --base out.")
        return await asyncio.to_thread(repository.committed_since, base)

    def _checkout(self, root: Path) -> Checkout:
        hidden = [self.env.home.root, self.env.home.tools, self.env.home.dsh]
        return Checkout(Watch(Tree(root, hidden, ROOT_FILES, self._git(root))))

    def _git(self, root: Path) -> str | None:
        return trusted_program("git", [root], self.env.home, os.environ)


def _with_contents(snapshot: Snapshot, paths: Iterable[str]) -> set[str]:
    """Git names a submodule, or a repository inside, by its folder alone."""
    found = set(paths)
    folders = tuple(f"{path}/" for path in found if path and path in snapshot.folders)
    return (
        found.union(it for it in snapshot.paths() if it.startswith(folders)) if folders else found
    )
