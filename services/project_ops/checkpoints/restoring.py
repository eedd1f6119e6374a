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
    FileEdits,
    FileHistory,
    FileOperation,
    Lineage,
    PendingRestore,
    Restored,
    RestoreRequest,
)

from ...common.errors import AllyError, Conflict, NotFound, Refused
from ..workspace.tree import printable
from . import history as histories
from .changes import Comparison, cut, shown, some
from .disk import DRAFT, Disk
from .history import SessionFolder, count_until, undone_in, write_whole
from .locks import locked
from .objects import opened, store_of
from .recording import MAX_SUMMARISED
from .reversal import Reversal

CLOSING_SECONDS = 1
"""A turn's lock is released just after its result is out."""
MAX_CONFLICTS_NAMED = 20


def restore(checkpoints: Path, request: RestoreRequest) -> Restored:
    """This blocks."""
    session = histories.find(checkpoints, request.which)
    with _idle(session), opened(store_of(checkpoints, session.load().root)) as objects:
        recover(checkpoints, session)
        histories.close_if_cut_short(history := session.load())
        if not Path(history.root).is_dir():
            raise NotFound("NO_FOLDER", f"{history.root} is missing. Put it back first.")
        operation, targets = _targets(session, history, request)
        disk = Disk(Path(history.root), objects)
        reversal = Reversal(disk, objects, (objects.edits(it.edits) for it in targets))
        _refuse_conflicts(history, reversal)
        edits = reversal.edits
        changes = Comparison(objects, history, edits.files).changes()
        caveats = [caveat for it in targets for caveat in histories.caveats_of(it)]
        is_trial = request.kind == RestoreRequest.KIND_REWIND and not request.fork
        if targets and not is_trial:
            operation.edits = objects.add(edits.SerializeToString())
            operation.summary.CopyFrom(cut(changes, MAX_SUMMARISED))
            pending = PendingRestore(operation=operation, news=_news(operation))
            write_whole(session.pending, pending.SerializeToString())
            try:
                _apply(disk, edits.files, reversal.needless_folders)
                history.operations.append(operation)
                session.save(history)
            finally:
                recover(checkpoints, session)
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


def recover(checkpoints: Path, session: SessionFolder) -> None:
    """Ends a restore that was cut short. It counts only if the history has it."""
    if not session.pending.exists():
        return
    pending, history = PendingRestore.FromString(session.pending.read_bytes()), session.load()
    if pending.operation in history.operations:
        write_whole(session.news / str(pending.operation.at_ms), pending.news.encode())
    else:
        with opened(store_of(checkpoints, history.root)) as objects:
            _roll_back(Disk(Path(history.root), objects), objects.edits(pending.operation.edits))
    session.pending.unlink()


def _roll_back(disk: Disk, edits: FileEdits) -> None:
    paths = [os.fsdecode(it.path) for it in edits.files]
    for folder in set(map(posixpath.dirname, paths)):
        with suppress(PermissionError):
            disk.delete(posixpath.join(folder, DRAFT))
    back = [
        FileEdit(path=it.path, before=it.after, after=it.before)
        for path, it in zip(paths, edits.files, strict=True)
        if disk.save(path) == it.after
    ]
    _apply(disk, back, map(os.fsdecode, edits.made_folders))


def recover_all(checkpoints: Path) -> None:
    for pending in checkpoints.glob("sessions/*/pending"):
        session = SessionFolder(pending.parent)
        with suppress(OSError, AllyError), locked(session.lock):
            recover(checkpoints, session)


@contextmanager
def _idle(session: SessionFolder) -> Iterator[None]:
    try:
        with locked(session.lock, patience=CLOSING_SECONDS):
            yield
    except BlockingIOError:
        raise Refused("TURN_RUNNING", "A turn is running. Wait for it or stop it first.") from None
    except OSError as error:
        cause = f"{error.strerror}{f' ({error.filename})' if error.filename else ''}"
        state = (
            "Some files are restored and some are not"
            if session.pending.exists()
            else "Nothing was changed"
        )
        message = f"{state}: {cause}. Mend that, and run the command again."
        raise Refused("CANNOT_RESTORE", message) from None


Targets = tuple[FileOperation, list[FileOperation]]
"""A restore's own operation, and those that it takes back, newest first."""


def _targets(session: SessionFolder, history: FileHistory, request: RestoreRequest) -> Targets:
    if request.kind == RestoreRequest.KIND_REWIND:
        operation, targets = _for_rewind(history, request.turn)
    else:
        is_undo = request.kind == RestoreRequest.KIND_UNDO
        operation, targets = _for_undo(session, history) if is_undo else _for_redo(history)
        if request.turn and request.turn not in (*operation.undone, *operation.redone):
            raise Refused("OTHER_TURN", f"Turn {request.turn} is no longer the next. Look again.")
    operation.at_ms, operation.after_turn = time.time_ns() // 10**6, history.last_turn
    return operation, targets


def _for_undo(session: SessionFolder, history: FileHistory) -> Targets:
    if not (last := next(histories.live_turns(history), None)):
        older = f" Those up to turn {history.horizon} are not kept." * bool(history.horizon)
        raise Refused("NOTHING_TO_UNDO", f"No turn's changes are left to undo.{older}")
    if not last.edits:
        last.passed = True
        session.save(history)
        message = f"Turn {last.turn} cannot be undone. {last.problem} Another undo passes over it."
        raise Refused("NO_CHECKPOINT", message)
    # A later turn may have changed only what is not kept, which is to be said too.
    later = [it for it in history.operations if it.turn > last.turn and not it.edits]
    return FileOperation(undone=[last.turn]), [*later, last]


def _for_redo(history: FileHistory) -> Targets:
    if not (last := histories.next_to_redo(history)):
        remedy = "After a rewind, give the old session with --session."
        raise Refused("NOTHING_TO_REDO", f"Nothing has been undone in this session. {remedy}")
    return FileOperation(is_redo=True, undone=last.redone, redone=last.undone), [last]


def _for_rewind(history: FileHistory, turn: int) -> Targets:
    if not (first := max(history.horizon, 1)) <= turn <= history.last_turn:
        message = f"This session can be rewound to its turns {first} to {history.last_turn}."
        raise NotFound("UNKNOWN_TURN", message)
    every, count = list(history.operations), count_until(history, turn)
    then, now = undone_in(every[:count]), undone_in(every)
    later = {it.turn for it in every[count:] if it.turn and it.edits}
    # A turn and its undo cancel out, as do an undo and its redo, whatever was edited since.
    shared = {n for it in every[count:] if len(both := [*it.undone, *it.redone]) > 1 for n in both}
    needed = shared | ((then ^ now) - later)
    targets = [
        it
        for it in every[count:]
        if (it.turn not in now - shared if it.turn else needed & {*it.undone, *it.redone})
    ]
    undone, redone = sorted((then | later) - now), sorted(now - then - later)
    return FileOperation(undone=undone, redone=redone), targets[::-1]


def _refuse_conflicts(history: FileHistory, reversal: Reversal) -> None:
    if conflicts := sorted(reversal.conflicts.items()):
        lines = [f"  {shown(history, path)} {why}" for path, why in conflicts[:MAX_CONFLICTS_NAMED]]
        lines += [f"  and {len(conflicts) - len(lines):,} more"] * (len(conflicts) > len(lines))
        remedy = "Take those edits out or move the files away, and try again."
        message = "\n".join(["Nothing was changed, as later edits would be lost:", *lines, remedy])
        raise Conflict("CONFLICT", message)


def _apply(disk: Disk, edits: Sequence[FileEdit], needless_folders: Iterable[str]) -> None:
    def unchanged(edit: FileEdit) -> str:
        if disk.save(path := os.fsdecode(edit.path)) != edit.before:
            message = f"Nothing was changed, as {printable(path)} was saved meanwhile. Try again."
            raise Conflict("CONFLICT", message)
        return path

    for edit in (it for it in edits if not it.after):
        disk.delete(unchanged(edit))
    for folder in sorted(needless_folders, reverse=True):
        disk.delete_if_empty(folder)
    for edit in (it for it in edits if it.after):
        disk.write(unchanged(edit), edit.after)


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
