"""One turn's checkpoints: the files before it, and how they differ after each of its tools."""

import os
import posixpath
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ally_protos.v1.checkpoints_pb2 import (
    CheckpointOutput,
    FileEdit,
    FileEdits,
    FileHistory,
    FileOperation,
)

from ...common.errors import Unavailable
from ...common.peer import leaving
from ..workspace import versions
from ..workspace.folder import Folder
from ..workspace.tree import NO_FOLDER, Snapshot, join
from ..workspace.versions import ABSENT, blob_of, mode_of
from .changes import Comparison, cut, is_kept, shown, some
from .disk import UNREACHABLE, Disk
from .history import SessionFolder, add_problem, write_whole
from .objects import Objects, lock_of

MAX_SUMMARISED = 100
CLOCK_TICK_NS = 10**7
"""A file's times can lag the clock by this much."""
BASELINE = "baseline"
"""A file in the store with the ids of the project's files, so that pruning leaves those."""

_CACHE = re.compile(r"(?:^|/)(?:__pycache__|\.\w+_cache|\.DS_Store)$")


@dataclass
class Saved:
    """The folders whose files this process knows to be in a store."""

    pruned_ns: int = 0
    folders: dict[str, Folder] = field(default_factory=dict)


class Recording:
    """Its methods block."""

    def __init__(
        self, objects: Objects, session: SessionFolder, history: FileHistory, within: str
    ) -> None:
        """Only the files below `within` can be the turn's work."""
        self._objects = objects
        self.root = Path(history.root)
        self._session = session
        self._history = history
        self._within = within
        self._disk = Disk(self.root, objects)
        self.began_ns = time.time_ns()
        # A turn is followed anew if the router restarts.
        earlier = next((it for it in history.operations if it.turn == history.last_turn), None)
        self._earlier = objects.edits(earlier.edits if earlier else b"")
        self._shown: dict[bytes, FileEdit] = {}
        self._output = CheckpointOutput()

    def begin(self, snapshot: Snapshot, saved: Saved) -> None:
        self._before = snapshot
        if (pruned := lock_of(self._objects.store).stat().st_mtime_ns) != saved.pruned_ns:
            saved.pruned_ns, saved.folders = pruned, {}
        is_first = not saved.folders
        for path, folder in snapshot.folders.items():
            if saved.folders.get(path) is not folder and self._is_ours(path):
                self._save_folder(path, folder)
                saved.folders[path] = folder
        if is_first:
            blobs = (
                blob_of(it) for folder in saved.folders.values() for it in folder.hashes.values()
            )
            write_whole(self._objects.store / BASELINE, b"".join(blobs))
        # Only from now on can a tool run. A turn without any often ends sooner.
        self._history.is_open = True
        self._session.save(self._history)

    def record(self, after: Snapshot, *, git_changed: bool) -> CheckpointOutput:
        found = {it.path: it for it in self._edits(after)}
        for old in self._earlier.files:
            found.setdefault(old.path, FileEdit(path=old.path, after=old.after)).before = old.before
        edits = [it for _, it in sorted(found.items()) if it.before != it.after]
        gone = (it for it in self._before.skipped - after.skipped if not _CACHE.search(it))
        lost = [shown(self._history, it) for it in gone if not self._disk.status(it)]
        if lost or any(it.before and not mode_of(it.before) for it in edits):
            self._protect_remains(edits)
        output = CheckpointOutput(changes=self._output.changes)
        if news := list(self._news(edits)):
            output.changes.CopyFrom(self._compare(edits).changes())
            output.news.CopyFrom(cut(self._compare(news).changes(with_diffs=True), MAX_SUMMARISED))
        new = after.folders.keys() - self._before.folders.keys()
        made = (os.fsencode(it) for it in new if not self._was_unseen(it))
        stored = FileEdits(files=edits, made_folders=[*self._earlier.made_folders, *made])
        self._keep(
            FileOperation(
                edits=self._objects.add(stored.SerializeToString()) if edits else b"",
                problem=f"It deleted only what is ignored: {some(lost)}."
                if lost and not edits
                else "",
                summary=cut(output.changes, MAX_SUMMARISED),
                caveats=self._caveats(after, edits, git_changed=git_changed),
            )
        )
        self._output, self._shown = output, {it.path: it for it in edits}
        return output

    def end(self, problem: str) -> None:
        if problem:
            add_problem(self._history, self._history.last_turn, problem)
        self._history.is_open = False
        self._session.save(self._history)

    def _protect_remains(self, edits: list[FileEdit]) -> None:
        """After `mv .env env.txt`, deleting the new file would leave nothing of the old one."""
        kept = {blob_of(it.before) for it in edits}
        for edit in (it for it in edits if blob_of(it.after) not in kept):
            # Moving or packing a file leaves its time as it was.
            status = self._disk.status(os.fsdecode(edit.path))
            edit.stays = bool(status and status.st_mtime_ns < self.began_ns - CLOCK_TICK_NS)

    def _keep(self, operation: FileOperation) -> None:
        history = self._history
        operation.turn, operation.at_ms = history.last_turn, time.time_ns() // 10**6
        if history.operations and history.operations[-1].turn == operation.turn:
            del history.operations[-1]
        if operation.edits or operation.caveats or operation.problem:
            history.operations.append(operation)
        self._session.save(history)

    def _news(self, edits: list[FileEdit]) -> Iterator[FileEdit]:
        """From the last version that was shown. A file may also have gone back to its first."""
        now = {it.path: it for it in edits}
        for path in now.keys() | self._shown.keys():
            before = self._shown[path].after if path in self._shown else now[path].before
            after = now[path].after if path in now else self._shown[path].before
            if before != after:
                yield FileEdit(path=path, before=before, after=after)

    def _compare(self, edits: list[FileEdit]) -> Comparison:
        return Comparison(self._objects, self._history, edits)

    def _save_folder(self, path: str, folder: Folder) -> None:
        if leaving.is_set():
            raise Unavailable("SERVICE_DOWN", "Ally is shutting down. Try again.")
        if missing := [
            name for name, it in folder.hashes.items() if self._lacks(it) and "/" not in name
        ]:
            with suppress(PermissionError, *UNREACHABLE), self._disk.folder(path) as at:
                for name in missing:
                    with suppress(FileNotFoundError):
                        self._disk.save_in(at, name)

    def _edits(self, after: Snapshot) -> Iterator[FileEdit]:
        before = self._before
        for path in filter(self._is_ours, _differing(before, after)):
            old, new = before.hash_of(path) or ABSENT, after.hash_of(path) or ABSENT
            if not old and self._was_unseen(path):
                continue
            # One that the snapshot lacks may only have become ignored.
            if not new or self._lacks(new):
                new = self._disk.save(path)
            if old != new:
                old = versions.compose(0, blob_of(old)) if self._lacks(old) else old
                yield FileEdit(path=os.fsencode(path), before=old, after=new)

    def _caveats(
        self, after: Snapshot, edits: list[FileEdit], *, git_changed: bool
    ) -> Iterator[str]:
        history, before = self._history, self._before
        if large := [shown(history, it.path) for it in edits if not is_kept(it)]:
            yield f"Too large to keep, or unreadable: {some(large)}."
        if remains := [shown(history, it.path) for it in edits if it.stays]:
            yield f"Maybe moved from a file that is not kept, and so left alone: {some(remains)}."
        ignored = []
        for path in filter(self._is_ours, before.skipped | after.skipped):
            status = self._disk.status(path)
            # Git writes in a repository's own folder even when it only looks.
            is_written = (
                status and status.st_ctime_ns >= self.began_ns and not path.endswith(".git")
            )
            if (is_written or not status) and not _CACHE.search(path) and not before.knows(path):
                ignored.append(shown(history, path))
        if ignored:
            yield f"Ignored, and so not kept: {some(ignored)}."
        nested = (
            self._disk.status(f"{it}/logs/HEAD") for it in after.skipped if it.endswith("/.git")
        )
        if git_changed or any(it and it.st_ctime_ns >= self.began_ns for it in nested):
            yield "Commits, branches and the index stay as the turn left them."

    def _was_unseen(self, path: str) -> bool:
        """It may have been there all along, and only be no longer ignored."""
        while path and path not in self._before.skipped:
            path = posixpath.dirname(path)
        return bool(path)

    def _lacks(self, version: bytes) -> bool:
        return bool(mode_of(version)) and not self._objects.has(blob_of(version))

    def _is_ours(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self._within}/".lstrip("/")) and "/.git/" not in f"/{path}"


def _differing(before: Snapshot, after: Snapshot) -> Iterator[str]:
    for path in before.folders.keys() | after.folders.keys():
        old, new = before.folders.get(path, NO_FOLDER), after.folders.get(path, NO_FOLDER)
        if old.digest != new.digest:
            names = {name for name, _ in old.hashes.items() ^ new.hashes.items()}
            yield from (join(path, name) for name in names)
