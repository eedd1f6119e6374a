"""The other checkouts in which a session has worked, such as a worktree that its agent made."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ally_protos.v1.host_pb2 import SANDBOX_MODE_DANGER_FULL_ACCESS

from ...common.errors import Refused
from ...common.files import real
from ...common.sandbox.git import GitFolders
from ..workspace.repository import Repository
from .scope import Scope, root_around


def worked_in(
    scope: Scope,
    repository: Repository | None,
    git_for: Callable[[Path], str | None],
    writable_roots: Iterable[str],
) -> list[Path]:
    """Those that the session can write, and that have changed since it began. This blocks."""
    workspace = scope.workspace
    added = [real(Path(it).expanduser()) for it in (*workspace.added_roots, *writable_roots)]
    writable = [Path(workspace.policy.writable_root or workspace.root), *added]
    # It can write anywhere, but the older worktrees are likelier to be other sessions'.
    is_free = workspace.policy.mode == SANDBOX_MODE_DANGER_FULL_ACCESS
    candidates = [
        root
        for root in (repository.other_checkouts() if repository else ())
        if any(map(root.is_relative_to, writable)) or (is_free and is_new(root / ".git", scope))
    ]
    candidates += (root_around(it) for it in added if GitFolders.around(it))
    return [
        root
        for root in dict.fromkeys(candidates)
        if root != scope.root and _has_changed(root, scope, git_for(root))
    ]


def _has_changed(root: Path, scope: Scope, git: str | None) -> bool:
    if not (repository := Repository.around(root, git)):
        return False
    with suppress(Refused):
        dirty = (root / path for path in repository.uncommitted())
        # One around the session's own project counts only for what lies outside that.
        is_around = scope.root.is_relative_to(root)
        is_dirty = any(
            is_new(it, scope) and not (is_around and it.is_relative_to(scope.root)) for it in dirty
        )
        return is_dirty or repository.last_commit_ns() > scope.since_ns
    return True


def is_new(path: Path, scope: Scope) -> bool:
    """A deletion shows in the nearest folder that is left."""
    left = next(it for it in (path, *path.parents) if it.exists(follow_symlinks=False))
    return left.lstat().st_ctime_ns >= scope.since_ns
