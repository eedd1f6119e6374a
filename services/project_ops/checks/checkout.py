"""What is kept in memory about one checkout."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ...common.errors import Refused
from ..discovery.declared import DeclaredProject
from ..discovery.discovered import DiscoveredProject
from ..discovery.project import Project
from ..workspace.repository import Repository
from ..workspace.tree import Snapshot
from ..workspace.watch import Watch
from .scope import Scope

MAX_SESSIONS = 200


@dataclass
class Outset:
    """What git knows of a session's changes. What changes later shows in the snapshots."""

    changed: set[str]
    repository: Repository | None = None
    commit: str = ""
    """The one at which the session began."""

    @classmethod
    def ask(cls, repository: Repository | None, since_ms: int) -> Outset:
        if not repository:
            return cls(set())
        changed, commit = repository.uncommitted(), repository.commit_before(since_ms)
        return cls(
            changed | (repository.committed_since(commit) if commit else set()), repository, commit
        )

    @cached_property
    def blobs(self) -> Mapping[str, bytes]:
        """Of that commit's files. This blocks."""
        return self.repository.blobs_in(self.commit) if self.repository and self.commit else {}


class Checkout:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.scripts: dict[tuple[str, str], tuple[object, int]] = {}
        """For `weakening`: by manifest and name, what a script runs and when that changed."""
        self._outsets: dict[str, asyncio.Task[Outset]] = {}
        self._read: tuple[object, asyncio.Task[Project]] | None = None

    async def project(self, label: str = "", declared_in: Snapshot | None = None) -> Project:
        """As it is now. `declared_in` has an ally.toml that holds in place of its own."""
        snapshot = await self.watch.snapshot()
        grounds = snapshot.digest, id(snapshot), label, declared_in and declared_in.digest

        def read() -> Project:
            declared = DeclaredProject.read(snapshot, label, declared_in or snapshot)
            return declared or DiscoveredProject(snapshot, label)

        if not self._read or self._read[0] != grounds:
            self._read = grounds, asyncio.create_task(asyncio.to_thread(read))
        return await asyncio.shield(self._read[1])

    async def outset(self, scope: Scope) -> Outset:
        if scope.session not in self._outsets:
            if len(self._outsets) >= MAX_SESSIONS:
                del self._outsets[next(iter(self._outsets))]
            asking = asyncio.to_thread(Outset.ask, self.watch.repository, scope.workspace.since_ms)
            self._outsets[scope.session] = asyncio.create_task(asking)
        try:
            return await asyncio.shield(self._outsets[scope.session])
        except Refused:
            self._outsets.pop(scope.session, None)  # The user may mend the repository.
            raise
