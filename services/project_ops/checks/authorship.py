"""Whether a project's ally.toml is its user's. One that an agent wrote verifies nothing."""

from pathlib import Path

from ally_protos.v1.receipt_pb2 import Authorship

from ..discovery.declaration import FILE
from ..workspace.tree import Snapshot
from ..workspace.versions import blob_of
from .evidence import Evidence
from .scope import Scope


def version_in(snapshot: Snapshot) -> bytes:
    return blob_of(snapshot.hash_of(FILE))


async def is_users(evidence: Evidence, scope: Scope, snapshot: Snapshot, turn_ms: int = 0) -> bool:
    """It remembers what it sees: a change during the turn is an agent's, in later sessions too."""
    version, changed_at = version_in(snapshot), snapshot.changed_at(FILE)
    known = (await evidence.records(scope.root)).authorship
    if version == known.users:
        return True
    if known.HasField("agents") and version == known.agents:
        return False
    if changed_at < scope.since_ns:
        await accept(evidence, scope.root, snapshot)
        return True
    if turn_ms and changed_at >= turn_ms * 10**6:
        await evidence.set_authorship(scope.root, Authorship(users=known.users, agents=version))
    return False


def is_suspect(other: Snapshot, own: Snapshot, scope: Scope) -> bool:
    """For another checkout. All the files of a new worktree are new, so it must match our own."""
    is_worktree = (other.root / ".git").is_file()
    could_differ = is_worktree or other.changed_at(FILE) >= scope.since_ns
    return could_differ and version_in(other) != version_in(own)


async def accept(evidence: Evidence, root: Path, snapshot: Snapshot) -> None:
    await evidence.set_authorship(root, Authorship(users=version_in(snapshot)))
