"""Locks between all the processes of one ALLY_HOME. The system frees those of one that dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(file: Path, *, shared: bool = False, patience: float = 0) -> Iterator[None]:
    """Raises BlockingIOError after `patience` seconds."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, deadline = os.open(file, os.O_CREAT, 0o600), time.monotonic() + patience
    try:
        while True:
            try:
                fcntl.flock(
                    descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
                )
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.01)
        yield
    finally:
        os.close(descriptor)
