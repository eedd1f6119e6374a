"""Our own processes, each of which lives until its stdin closes."""

import asyncio
from asyncio.subprocess import Process
from contextlib import suppress


async def dismiss(child: Process, grace: float) -> None:
    """Returns once the child has gone, by force if it takes longer than `grace` seconds."""
    assert child.stdin
    child.stdin.close()
    try:
        await asyncio.wait_for(child.wait(), grace)
    except TimeoutError:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
