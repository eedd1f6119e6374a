"""Finds and ends all that a CLI started, even what left its process group or lost its parent.

Each CLI is given a mark in its environment, which its descendants inherit.
"""

from contextlib import suppress

import psutil

MARK = "ALLY_PROCESS"


def marked(prefix: str) -> list[psutil.Process]:
    """The living processes whose mark starts with `prefix`, and their descendants."""
    assert prefix
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process not in found and process.environ().get(MARK, "").startswith(prefix):
                found.update([process, *process.children(recursive=True)])
    return list(found)


def kill_marked(prefix: str) -> None:
    """Blocks while it works. It looks again after each pass, since a victim may have forked."""
    for _ in range(20):
        if not (victims := marked(prefix)):
            return
        for victim in victims:
            with suppress(psutil.Error):
                victim.kill()
