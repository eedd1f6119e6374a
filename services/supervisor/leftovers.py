"""Clears away runs that were killed so thoroughly that nobody was left to do it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock

from ..common.processes import kill_marked
from ..common.run import SERVICES, Run

LOCK, WATCHED = "supervisor.lock", "watched"


@contextmanager
def watching(run: Run) -> Iterator[None]:
    """Shows other supervisors that the run is alive. The system frees the lock however we end."""
    with FileLock(run.folder / LOCK):
        if (sign := run.folder / WATCHED).exists():
            _clear_predecessor(run)
        # Only now, or a run that is just starting would look dead.
        sign.write_text(str(os.getppid()))
        yield


def sweep(run: Run) -> None:
    for sign in run.folder.parent.glob(f"*/{WATCHED}"):
        if (folder := sign.parent) != run.folder:
            # A lock that is held raises an OSError too.
            with suppress(OSError), FileLock(folder / LOCK, blocking=False):
                if not _starter_lives(sign):
                    kill_marked(f"{folder.name}-")
                    shutil.rmtree(folder)


def _starter_lives(sign: Path) -> bool:
    """If so, the run is only between two supervisors."""
    try:
        starter = psutil.Process(int(sign.read_text()))
        return starter.status() != psutil.STATUS_ZOMBIE
    except (ValueError, psutil.Error):
        return False


def _clear_predecessor(run: Run) -> None:
    """Its services leave by themselves, unless they were killed along with it."""
    for service in SERVICES:
        run.withdraw(service)
    kill_marked(f"{run.folder.name}-")
