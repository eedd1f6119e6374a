"""Fills the tools folder that all tests share, through the real CLI manager."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from ally.common.peer import Peer
from ally_protos.v1.cli_manager_pb2 import InstallRequest, ListHarnessesRequest, PrepareHostRequest
from ally_protos.v1.cli_manager_pb2_grpc import CliManagerStub
from tests.support.environment import TOOLS, scratch_environment
from tests.support.services import new_run, running


@cache
def provide_tools():
    """Blocks until TOOLS has the host's needs and every shipped CLI.

    Parallel workers share one install, as any callers of the service do.
    """
    # In a thread, because the caller's may already have an event loop.
    with TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, _install_all(scratch_environment(Path(folder)))).result()


def link_tools(tools, without=()):
    """A tools folder of the test's own, with links to the shared pieces but those named."""
    tools.mkdir(parents=True, exist_ok=True)
    for piece in TOOLS.iterdir():
        if not piece.name.startswith((".", *without)):
            (tools / piece.name).symlink_to(piece)
    return tools


def node_folder():
    """Holds a real node and npm."""
    return max(TOOLS.glob("node-*")) / "bin"


async def _install_all(env):
    run = new_run(env)
    manager = Peer(run, "cli_manager", CliManagerStub, patience=30)
    async with running("cli_manager", run, env), manager() as stub:
        await _finish(stub.PrepareHost(PrepareHostRequest()))
        for entry in (await stub.ListHarnesses(ListHarnessesRequest())).entries:
            await _finish(stub.Install(InstallRequest(harness=entry.harness.id)))
        await manager.close()


async def _finish(install):
    async for progress in install:
        print(progress.message)
