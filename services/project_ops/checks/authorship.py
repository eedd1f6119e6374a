"""Whether an ally.toml is its user's. One that an agent wrote verifies nothing.

A file is judged by when it was written, and from then on by its content. So the verdict follows
it into another worktree, or through a merge.
"""

import asyncio
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

from ally_protos.v1.receipt_pb2 import Authorship

from ...common.sandbox.git import GitFolders
from ..discovery.declaration import FILE
from ..workspace.tree import Snapshot, join, printable
from ..workspace.versions import blob_of
from .evidence import Evidence

MAX_VERSIONS = 200


class Version:
    def __init__(self, snapshot: Snapshot, path: str = FILE) -> None:
        folders = GitFolders.around(snapshot.root)
        self.repository = folders.common if folders else snapshot.root
        file = snapshot.root / path
        self.path = printable(str(file.relative_to(folders.top if folders else snapshot.root)))
        self.id = sha256(self.path.encode() + blob_of(snapshot.hash_of(path))).digest()
        self.changed_at = snapshot.changed_at(path)


class Authors:
    def __init__(self, evidence: Evidence, open_turns: Path) -> None:
        self._evidence = evidence
        self._open_turns = open_turns
        self._writing = asyncio.Lock()

    @contextmanager
    def during_turn(self, session: str, folders: Iterable[Path]) -> Iterator[None]:
        """Tells other processes that an agent can write there now. A killed turn's mark stays."""
        repositories = {found.common if (found := GitFolders.around(it)) else it for it in folders}
        marks = [self._marks(it) / quote(session, safe="") for it in repositories]
        made = [it for it in marks if not it.exists()]
        for mark in made:
            mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            mark.touch()
        try:
            yield
        finally:
            for mark in made:
                mark.unlink(missing_ok=True)

    async def is_users(self, snapshot: Snapshot, session_began: int) -> bool:
        version = Version(snapshot)
        known = await self._known(version)
        if version.id in known.users:
            return True
        if version.id in known.agents or version.path in known.touched:
            return False
        began = [session_began]
        for mark in self._marks(version.repository).glob("*"):
            with suppress(FileNotFoundError):
                began.append(mark.stat().st_mtime_ns)
        return version.changed_at < min(began)

    async def remember_users(self, snapshot: Snapshot, session_began: int) -> None:
        """So that it still counts after an agent has put it back, or checked it out elsewhere."""
        if await self.is_users(snapshot, session_began):
            await self._update(version := Version(snapshot), Authorship(users=[version.id]))

    async def blame(self, snapshot: Snapshot, turn_began: int) -> list[str]:
        """Returns the files, at any depth, that the turn has changed."""
        paths = {join(folder, FILE) for folder in snapshot.folders_with(FILE)}
        paths.update(it for it in snapshot.removed if it.rpartition("/")[2] == FILE)
        blamed = []
        for path in (it for it in paths if snapshot.changed_at(it) >= turn_began):
            if (version := Version(snapshot, path)).id not in (await self._known(version)).users:
                await self._update(version, Authorship(agents=[version.id], touched=[version.path]))
                blamed.append(path)
        return blamed

    async def accept(self, snapshot: Snapshot) -> None:
        version = Version(snapshot)
        await self._update(version, Authorship(users=[version.id]), accepted=version.path)
        for mark in self._marks(version.repository).glob("*"):
            mark.unlink(missing_ok=True)

    async def _known(self, version: Version) -> Authorship:
        return (await self._evidence.records(version.repository)).authorship

    async def _update(self, version: Version, more: Authorship, accepted: str = "") -> None:
        async with self._writing:
            known = await self._known(version)
            merged = Authorship(
                users=list(dict.fromkeys([*known.users, *more.users]))[-MAX_VERSIONS:],
                agents=list(dict.fromkeys([*known.agents, *more.agents]))[-MAX_VERSIONS:],
                touched=sorted({*known.touched, *more.touched} - {accepted}),
            )
            if merged != known:
                await self._evidence.set_authorship(version.repository, merged)

    def _marks(self, repository: Path) -> Path:
        return self._open_turns / sha256(os.fsencode(repository)).hexdigest()[:16]
