"""Edits as a person is shown them: counts of lines, and patches."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import pygit2

from ally_protos.v1.checkpoints_pb2 import FileEdit, FileHistory
from ally_protos.v1.turn_pb2 import Change, Changes

from ...common.sandbox.git import GitFolders
from ..workspace.tree import printable
from ..workspace.versions import mode_of
from .objects import Objects

MAX_LISTED = 10_000
MAX_NAMED = 5
SHORT_FILES, SHORT_LINES, SHORT_WIDTH = 5, 12, 200


def is_kept(edit: FileEdit) -> bool:
    return all(mode_of(version) or not version for version in (edit.before, edit.after))


class Comparison:
    def __init__(self, objects: Objects, history: FileHistory, edits: Sequence[FileEdit]) -> None:
        self._history = history
        self._edits = edits
        # In a subfolder, `git apply` passes over the paths that do not begin with it.
        root = Path(history.root)
        folders = GitFolders.around(root)
        self._top = folders.top if folders else root
        kept = {self._from_top(it.path): it for it in edits if is_kept(it)}
        before = {path: it.before for path, it in kept.items() if it.before}
        self._diff = objects.diff(before, {path: it.after for path, it in kept.items() if it.after})

    def changes(self, *, with_diffs: bool = False) -> Changes:
        found = {shown(self._history, it.path): _uncounted(it) for it in self._edits}
        for number, (path, patch) in enumerate(self._patches()):
            change, delta = found[path], patch.delta
            change.added += patch.line_stats[1]
            change.removed += patch.line_stats[2]
            if with_diffs and number < SHORT_FILES:
                change.diff = _short(patch)
            if delta.status_char() == "R":
                change.kind, change.old_path = "renamed", self._shown(delta.old_file.raw_path)
                if found.get(change.old_path, change).kind == "deleted":
                    del found[change.old_path]
        for path, change in found.items():
            change.path = path
        return Changes(
            files=[found[path] for path in sorted(found)[:MAX_LISTED]],
            count=len(found),
            added=sum(it.added for it in found.values()),
            removed=sum(it.removed for it in found.values()),
        )

    def patch(self, only: str = "") -> bytes:
        wanted = (patch for path, patch in self._patches() if only in ("", path))
        # A file that becomes a link is deleted and added, and git needs them in that order.
        ordered = sorted(
            wanted, key=lambda it: (it.delta.new_file.raw_path, it.delta.status_char() != "D")
        )
        return b"".join(patch.data for patch in ordered)

    def _patches(self) -> Iterator[tuple[str, pygit2.Patch]]:
        return ((self._shown(it.delta.new_file.raw_path), it) for it in self._diff if it)

    def _from_top(self, path: bytes) -> bytes:
        return os.fsencode(os.path.relpath(Path(self._history.root, os.fsdecode(path)), self._top))

    def _shown(self, from_top: bytes) -> str:
        return shown(self._history, os.fsencode(self._top / os.fsdecode(from_top)))


def shown(history: FileHistory, path: bytes | str) -> str:
    """From the session's folder. Two names that are not UTF-8 stay apart."""
    relative = os.path.relpath(Path(history.root, os.fsdecode(path)), history.folder)
    return printable(os.fsencode(relative).decode(errors="backslashreplace"))


def some(names: Sequence[str], count: int = 0) -> str:
    """`count` is how many there are, if `names` is cut already."""
    left = (count or len(names)) - MAX_NAMED
    return ", ".join(sorted(names)[:MAX_NAMED]) + (f" and {left:,} more" if left > 0 else "")


def cut(changes: Changes, count: int) -> Changes:
    short = Changes()
    short.CopyFrom(changes)
    del short.files[count:]
    return short


def _uncounted(edit: FileEdit) -> Change:
    return Change(
        kind="modified" if edit.before and edit.after else "added" if edit.after else "deleted"
    )


def _short(patch: pygit2.Patch) -> str:
    lines = (it for hunk in patch.hunks for it in hunk.lines if it.origin in "+-")
    texts = [
        it.origin + it.raw_content[:SHORT_WIDTH].decode(errors="replace").rstrip("\r\n")
        for it in islice(lines, SHORT_LINES)
    ]
    left = sum(patch.line_stats[1:]) - len(texts)
    return "\n".join([*texts, *([f"… {left:,} more lines"] if left else [])])
