"""Keeps the checkpoints within their bounds of bytes and age."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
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


@dataclass
class Room:
    """In bytes. The present files only spare a checkpoint some work, so they count apart."""

    for_turns: int
    for_present_files: int


def prune(checkpoints: Path, max_bytes: int, oldest: float) -> None:
    """Keeps what fits, the most recently used project first. A store that is in use is left."""
    sessions: dict[Path, list[SessionFolder]] = defaultdict(list)
    for session in SessionFolder.newest_first(checkpoints):
        sessions[store_of(checkpoints, session.load().root)].append(session)
    for store in (it for it in checkpoints.glob("stores/*") if it.is_dir()):
        sessions.setdefault(store, [])
    room, known = (
        Room(max_bytes // 2, max_bytes // 2),
        {it.path for some in sessions.values() for it in some},
    )
    for store, own in sessions.items():
        with suppress(BlockingIOError), locked(lock_of(store)):
            # A session may have begun and ended before we had the lock.
            new = (
                it.parent for it in checkpoints.glob("sessions/*/history") if it.parent not in known
            )
            own[:0] = [
                it
                for it in map(SessionFolder, new)
                if store_of(checkpoints, it.load().root) == store
            ]
            if not any(it.pending.exists() for it in own):
                _prune_store(store, own, room, oldest)


def _prune_store(store: Path, sessions: list[SessionFolder], room: Room, oldest: float) -> None:
    lock_of(store).touch()  # First, so that no process trusts what it saved before.
    for session in [it for it in sessions if it.history.stat().st_mtime < oldest]:
        sessions.remove(session)
        delete_tree(session.path)
    sizes, objects, kept = _sizes(store), Objects(store), set[bytes]()
    for session in sessions:
        history, status = session.load(), session.history.stat()
        for index, operation in reversed(list(enumerate(history.operations))):
            is_there = not operation.edits or operation.edits in sizes
            files = objects.edits(operation.edits).files if is_there else ()
            blobs = {operation.edits, *(blob_of(v) for it in files for v in (it.before, it.after))}
            size = sum(sizes.get(it, 0) for it in blobs - kept)
            if not is_there or operation.at_ms < oldest * 1000 or size > room.for_turns:
                session.save(_without_first(history, index + 1))
                os.utime(session.history, ns=(status.st_atime_ns, status.st_mtime_ns))
                break
            kept |= blobs
            room.for_turns -= size
    if sessions and (store / BASELINE).exists():
        blobs = set(map(bytes, batched((store / BASELINE).read_bytes(), ID_BYTES, strict=True)))
        if (size := sum(sizes.get(it, 0) for it in blobs - kept)) <= room.for_present_files:
            kept |= blobs
            room.for_present_files -= size
    if not kept:
        delete_tree(store)
        return
    for blob in sizes.keys() - kept:
        (store / "objects" / blob[:1].hex() / blob[1:].hex()).unlink()


def _without_first(history: FileHistory, count: int) -> FileHistory:
    dropped = history.operations[:count]
    # After a restore, its last turn no longer ends as it did.
    history.horizon = max(history.horizon, *(it.turn or it.after_turn + 1 for it in dropped))
    del history.operations[:count]
    return history


def _sizes(store: Path) -> dict[bytes, int]:
    files = (it for it in store.glob("objects/??/*") if len(it.name) == 2 * ID_BYTES - 2)
    return {bytes.fromhex(it.parent.name + it.name): it.stat().st_blocks * 512 for it in files}
