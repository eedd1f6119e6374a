"""Clears away runs that were killed so thoroughly that nobody was left to do it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock

from ..common.processes import kill_marked
from ..common.run import Run

LOCK, WATCHED = "supervisor.lock", "watched"


@contextmanager
def watching(run: Run) -> Iterator[None]:
    """Shows other supervisors that the run is alive. The system frees the lock however we end."""
    with FileLock(run.folder / LOCK):
        # Only now, or a run that is just starting would look dead.
        (run.folder / WATCHED).touch()
        yield


def sweep(run: Run) -> None:
    for sign in run.folder.parent.glob(f"*/{WATCHED}"):
        if (folder := sign.parent) != run.folder:
            # A lock that is held raises an OSError too.
            with suppress(OSError), FileLock(folder / LOCK, blocking=False):
                kill_marked(f"{folder.name}-")
                shutil.rmtree(folder)
