"""Our own processes, each of which lives until its stdin closes."""

import asyncio
import time
from asyncio.subprocess import Process
from collections.abc import Awaitable, Callable
from contextlib import suppress

FIRST_BACKOFF, LAST_BACKOFF = 0.05, 10.0
STEADY_SECONDS = 30
"""A child that lived this long starts its backoff afresh."""


async def keep_alive(live_once: Callable[[], Awaitable[None]]) -> None:
    """Repeats `live_once` until cancelled, ever more slowly while its lives are short."""
    backoff = FIRST_BACKOFF
    while True:
        born = time.monotonic()
        await live_once()
        if time.monotonic() - born > STEADY_SECONDS:
            backoff = FIRST_BACKOFF
        await asyncio.sleep(backoff)
        backoff = min(backoff * 2, LAST_BACKOFF)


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
