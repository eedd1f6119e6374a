"""Boots one real service process for a contract suite."""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from ally.common.home import Home
from ally.common.run import Run


def new_run(env):
    return Run.create(Home(Path(env["ALLY_HOME"]), Path(env["ALLY_TOOLS"])))


@asynccontextmanager
async def running(service, run, env):
    """Yields the process. Reach it with `Peer(run, service, Stub, patience=30)`."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-m", f"ally.{service}"),
        env={**env, **run.environment()},
        stdin=asyncio.subprocess.PIPE,
    )
    try:
        yield process
    finally:
        process.stdin.close()
        await process.wait()
        run.withdraw(service)
