"""Undo, redo and rewind. Each changes all of its files or none, even if it is killed."""

import json
import os
import posixpath
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ally_protos.v1.checkpoints_pb2 import (
    FileEdit,
    FileHistory,
    FileOperation,
    Lineage,
    PendingRestore,
    Restored,
    RestoreRequest,
)

from ...common.errors import Conflict, NotFound, Refused
from . import history as histories
from .changes import Comparison, cut, shown, some
from .disk import DRAFT, Disk
from .history import SessionFolder, count_until, undone_in, write_whole
from .locks import locked
from .objects import Objects, opened, store_of
from .recording import MAX_SUMMARISED
from .reversal import Reversal

CLOSING_SECONDS = 1
"""A turn's lock is released just after its result is out."""
MAX_CONFLICTS_NAMED = 20


def restore(checkpoints: Path, request: RestoreRequest) -> Restored:
    """This blocks."""
    session = histories.find(checkpoints, request.which)
    with _idle(session), opened(store_of(checkpoints, session.load().root)) as objects:
        recover(session, objects)
        history = session.load()
        if not Path(history.root).is_dir():
            raise NotFound("NO_FOLDER", f"{history.root} is missing. Put it back first.")
        operation, targets = _targets(history, request)
        disk = Disk(Path(history.root), objects)
        reversal = Reversal(disk, objects, (objects.edits(it.edits) for it in targets))
        _refuse_conflicts(history, reversal)
        edits = reversal.edits
        changes = Comparison(objects, history, edits.files).changes()
        caveats = [caveat for it in targets for caveat in it.caveats]
        caveats += (f"Turn {it.turn} stays as it is. {it.problem}" for it in targets if it.problem)
        is_trial = request.kind == RestoreRequest.KIND_REWIND and not request.fork
        if targets and not is_trial:
            operation.edits = objects.add(edits.SerializeToString())
            operation.summary.CopyFrom(cut(changes, MAX_SUMMARISED))
            pending = PendingRestore(operation=operation, news=_news(operation))
            _carry_out(session, objects, pending, reversal.needless_folders)
        if request.fork:
            lineage = Lineage(
                session=request.fork, parent=history.session, parent_turn=request.turn
            )
            SessionFolder.of(checkpoints, request.fork).save(
                histories.inherited(checkpoints, lineage)
            )
    return Restored(
        session=history.session,
        undone=operation.undone,
        redone=operation.redone,
        changes=changes,
        caveats=dict.fromkeys(caveats),
    )


def recover(session: SessionFolder, objects: Objects) -> None:
    """Ends a restore that was cut short. It counts only if the history has it."""
    if not session.pending.exists():
        return
    pending, history = PendingRestore.FromString(session.pending.read_bytes()), session.load()
    if pending.operation in history.operations:
        write_whole(session.news / str(pending.operation.at_ms), pending.news.encode())
    else:
        disk, edits = Disk(Path(history.root), objects), objects.edits(pending.operation.edits)
        paths = [os.fsdecode(it.path) for it in edits.files]
        for folder in set(map(posixpath.dirname, paths)):
            with suppress(PermissionError):
                disk.delete(posixpath.join(folder, DRAFT))
        back = [
            FileEdit(path=it.path, after=it.before)
            for path, it in zip(paths, edits.files, strict=True)
            if disk.save(path) == it.after
        ]
        _apply(disk, back, map(os.fsdecode, edits.made_folders))
    session.pending.unlink()


def recover_all(checkpoints: Path) -> None:
    for pending in checkpoints.glob("sessions/*/pending"):
        session = SessionFolder(pending.parent)
        store = store_of(checkpoints, session.load().root)
        with suppress(OSError), locked(session.lock), opened(store) as objects:
            recover(session, objects)


@contextmanager
def _idle(session: SessionFolder) -> Iterator[None]:
    try:
        with locked(session.lock, patience=CLOSING_SECONDS):
            yield
    except BlockingIOError:
        raise Refused("TURN_RUNNING", "A turn is running. Wait for it or stop it first.") from None
    except OSError as error:
        message = f"Nothing was changed: {error.strerror} ({error.filename}). Mend that first."
        raise Refused("CANNOT_RESTORE", message) from None


def _targets(
    history: FileHistory, request: RestoreRequest
) -> tuple[FileOperation, list[FileOperation]]:
    """The restore's own operation, and those that it takes back, newest first."""
    operation = FileOperation(at_ms=time.time_ns() // 10**6, after_turn=history.last_turn)
    if request.kind == RestoreRequest.KIND_UNDO:
        if not (last := next(histories.live_turns(history), None)):
            older = f" Those up to turn {history.horizon} are no longer kept." * bool(
                history.horizon
            )
            raise Refused("NOTHING_TO_UNDO", f"No turn's changes are left to undo.{older}")
        if last.problem:
            raise Refused("NO_CHECKPOINT", f"Turn {last.turn} cannot be undone. {last.problem}")
        operation.undone.append(last.turn)
        return operation, [last]
    if request.kind == RestoreRequest.KIND_REDO:
        if not (last := histories.next_to_redo(history)):
            raise Refused("NOTHING_TO_REDO", "Nothing has been undone in this session.")
        operation.MergeFrom(FileOperation(is_redo=True, undone=last.redone, redone=last.undone))
        return operation, [last]
    if not max(history.horizon, 1) <= request.turn <= history.last_turn:
        turns = f"{max(history.horizon, 1)} to {history.last_turn}"
        raise NotFound("UNKNOWN_TURN", f"This session can be rewound to its turns {turns}.")
    every, count = list(history.operations), count_until(history, request.turn)
    then, now = undone_in(every[:count]), undone_in(every)
    later = {it.turn for it in every[count:] if it.turn and it.edits}
    operation.undone.extend(sorted((then | later) - now))
    operation.redone.extend(sorted(now - then - later))
    return operation, every[count:][::-1]


def _refuse_conflicts(history: FileHistory, reversal: Reversal) -> None:
    if conflicts := sorted(reversal.conflicts.items()):
        lines = [f"  {shown(history, path)} {why}" for path, why in conflicts[:MAX_CONFLICTS_NAMED]]
        lines += [f"  and {len(conflicts) - len(lines):,} more"] * (len(conflicts) > len(lines))
        remedy = "Take those edits out or move the files away, and try again."
        message = "\n".join(["Nothing was changed, as later edits would be lost:", *lines, remedy])
        raise Conflict("CONFLICT", message)


def _carry_out(
    session: SessionFolder, objects: Objects, pending: PendingRestore, needless: set[str]
) -> None:
    history = session.load()
    write_whole(session.pending, pending.SerializeToString())
    try:
        _apply(
            Disk(Path(history.root), objects),
            objects.edits(pending.operation.edits).files,
            needless,
        )
        history.operations.append(pending.operation)
        session.save(history)
    finally:
        recover(session, objects)


def _apply(disk: Disk, edits: Sequence[FileEdit], needless_folders: Iterable[str]) -> None:
    for edit in (it for it in edits if not it.after):
        disk.delete(os.fsdecode(edit.path))
    for folder in sorted(needless_folders, reverse=True):
        disk.delete_if_empty(folder)
    for edit in (it for it in edits if it.after):
        disk.write(os.fsdecode(edit.path), edit.after)


def _news(operation: FileOperation) -> str:
    def turns(numbers: Sequence[int]) -> str:
        return f"turn{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"

    done = [
        f"{verb} the file changes of {turns(numbers)}"
        for verb, numbers in (("undid", operation.undone), ("brought back", operation.redone))
        if numbers
    ]
    files = some(
        [json.dumps(it.path, ensure_ascii=False) for it in operation.summary.files],
        operation.summary.count,
    )
    return (
        f"The user {' and '.join(done) or 'restored files'}. That changed {files or 'no file'}. "
        "What you remember of these files is out of date: read them again before you rely on it."
    )
