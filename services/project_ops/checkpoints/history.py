"""A session's operations on files: where they are kept, and what each restore would reverse."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from ally_protos.v1.checkpoints_pb2 import FileHistory, FileOperation, Lineage, WhichSession

from ...common.errors import NotFound


class SessionFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.history = path / "history"
        self.lock = path / "lock"
        self.pending = path / "pending"
        self.news = path / "news"
        """The plugin puts each file of this folder into the conversation, and deletes it."""

    @classmethod
    def of(cls, checkpoints: Path, session: str) -> SessionFolder:
        return cls(checkpoints / "sessions" / quote(session, safe="").replace(".", "%2E"))

    @classmethod
    def newest_first(cls, checkpoints: Path) -> list[SessionFolder]:
        files = sorted(
            checkpoints.glob("sessions/*/history"), key=lambda it: -it.stat().st_mtime_ns
        )
        return [cls(file.parent) for file in files]

    def load(self) -> FileHistory:
        return FileHistory.FromString(self.history.read_bytes() if self.history.exists() else b"")

    def save(self, history: FileHistory) -> None:
        write_whole(self.history, history.SerializeToString())


def write_whole(file: Path, data: bytes) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    (draft := file.with_name(f".{file.name}.{os.getpid()}")).write_bytes(data)
    draft.replace(file)


def find(checkpoints: Path, which: WhichSession) -> SessionFolder:
    if which.session:
        if (found := SessionFolder.of(checkpoints, which.session)).history.exists():
            return found
        message = f"No checkpoint of {which.session} is kept. `ally sessions` lists the sessions."
        raise NotFound("NO_CHECKPOINT", message)
    here = Path(which.folder)
    for found in SessionFolder.newest_first(checkpoints):
        history = found.load()
        is_around = here.is_relative_to(history.folder) and not _is_home(Path(history.folder))
        if is_around or here == Path(history.folder) or here == Path(history.root):
            return found
    message = (
        f"No session with checkpoints has worked in {here}. Go to its folder, or give --session."
    )
    raise NotFound("NO_CHECKPOINT", message)


def _is_home(folder: Path) -> bool:
    return Path.home().resolve().is_relative_to(folder)


def inherited(checkpoints: Path, lineage: Lineage) -> FileHistory:
    """The session's own history, or for a new fork that of its parent up to where it left."""
    history = SessionFolder.of(checkpoints, lineage.session).load()
    if not history.session and lineage.parent:
        history = SessionFolder.of(checkpoints, lineage.parent).load()
        del history.operations[count_until(history, lineage.parent_turn) :]
        history.last_turn, history.is_open = lineage.parent_turn, False
        history.horizon = min(history.horizon, lineage.parent_turn)
    history.session = lineage.session
    return history


def add_problem(history: FileHistory, turn: int, problem: str) -> None:
    """What was recorded of that turn before stays."""
    if not history.operations or history.operations[-1].turn != turn:
        history.operations.add(turn=turn, at_ms=time.time_ns() // 10**6)
    history.operations[-1].problem = problem


def close_if_cut_short(history: FileHistory) -> None:
    """The caller holds the session's lock, so no turn of it is running."""
    if history.is_open:
        add_problem(history, history.last_turn, "Ally was cut off before it had seen its end.")
        history.is_open = False


def caveats_of(operation: FileOperation) -> list[str]:
    missing = f"Changes of turn {operation.turn} may be missing. {operation.problem}"
    return [*operation.caveats, *([missing] if operation.problem else [])]


def count_until(history: FileHistory, turn: int) -> int:
    """How many of its operations had happened when that turn ended."""
    return sum(0 < it.turn <= turn or 0 < it.after_turn < turn for it in history.operations)


def undone_in(operations: list[FileOperation]) -> set[int]:
    undone: set[int] = set()
    for operation in operations:
        undone = undone.union(operation.undone).difference(operation.redone)
    return undone


def live_turns(history: FileHistory) -> Iterator[FileOperation]:
    """Those that may have changed a file, and are not undone. The newest comes first."""
    undone = undone_in(list(history.operations))
    turns = (it for it in reversed(history.operations) if it.turn and it.turn not in undone)
    return (it for it in turns if it.edits or (it.problem and not it.passed))


def next_to_redo(history: FileHistory) -> FileOperation | None:
    stack: list[FileOperation] = []
    for operation in (it for it in history.operations if not it.turn):
        stack = stack[:-1] if operation.is_redo else [*stack, operation]
    return stack[-1] if stack else None
