"""Keeps the checkpoints within their bounds of bytes and age."""

import os
from collections import defaultdict
from contextlib import suppress
from itertools import batched
from pathlib import Path

from ally_protos.v1.checkpoints_pb2 import FileHistory

from ...common.folders import delete_tree
from ..workspace.versions import blob_of
from .history import SessionFolder
from .locks import locked
from .objects import Objects, lock_of, store_of
from .recording import BASELINE

ID_BYTES = 20


def prune(checkpoints: Path, max_bytes: int, oldest: float) -> None:
    """Keeps what fits, the most recently used project first. A store that is in use is left."""
    sessions: dict[Path, list[SessionFolder]] = defaultdict(list)
    for session in SessionFolder.newest_first(checkpoints):
        sessions[store_of(checkpoints, session.load().root)].append(session)
    for store in (it for it in checkpoints.glob("stores/*") if it.is_dir()):
        sessions.setdefault(store, [])
    room = max_bytes
    for store in sessions:
        try:
            with locked(lock_of(store)):
                # Listed again, as one may have begun before we had the lock.
                every = SessionFolder.newest_first(checkpoints)
                known = {it.path for others in sessions.values() for it in others}
                if any(it.path not in known for it in every):
                    return
                room -= _prune_store(store, sessions[store], room, oldest)
        except BlockingIOError:
            room -= sum(_sizes(store).values())


def _prune_store(store: Path, sessions: list[SessionFolder], room: int, oldest: float) -> int:
    """Returns the bytes that it takes afterwards."""
    if any(it.pending.exists() for it in sessions):
        return sum(_sizes(store).values())
    lock_of(store).touch()  # First, so that no process trusts what it saved before.
    for session in [it for it in sessions if it.history.stat().st_mtime < oldest]:
        sessions.remove(session)
        delete_tree(session.path)
    sizes, objects, kept, used = _sizes(store), Objects(store), set[bytes](), 0

    def fits(blobs: set[bytes]) -> bool:
        nonlocal used
        if has_room := used + (more := sum(sizes.get(it, 0) for it in blobs - kept)) <= room:
            kept.update(blobs)
            used += more
        return has_room

    for session in sessions:
        history, status = session.load(), session.history.stat()
        for index, operation in reversed(list(enumerate(history.operations))):
            files = objects.edits(operation.edits).files
            blobs = {operation.edits, *(blob_of(v) for it in files for v in (it.before, it.after))}
            if operation.at_ms < oldest * 1000 or not fits(blobs):
                session.save(_without_first(history, index + 1))
                os.utime(session.history, ns=(status.st_atime_ns, status.st_mtime_ns))
                break
    if sessions:
        with suppress(FileNotFoundError):  # They only spare the next checkpoint some work.
            fits(set(map(bytes, batched((store / BASELINE).read_bytes(), ID_BYTES, strict=True))))
    for blob in sizes.keys() - kept if kept else ():
        (store / "objects" / blob[:1].hex() / blob[1:].hex()).unlink()
    if not kept:
        delete_tree(store)
    return used


def _without_first(history: FileHistory, count: int) -> FileHistory:
    dropped = history.operations[:count]
    # After a restore, its last turn no longer ends as it did.
    history.horizon = max(history.horizon, *(it.turn or it.after_turn + 1 for it in dropped))
    del history.operations[:count]
    return history


def _sizes(store: Path) -> dict[bytes, int]:
    files = (it for it in store.glob("objects/??/*") if len(it.name) == 2 * ID_BYTES - 2)
    return {bytes.fromhex(it.parent.name + it.name): it.stat().st_blocks * 512 for it in files}
