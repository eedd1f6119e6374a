"""Starts the services and the embedded DSH, side by side, and takes them down again."""

import asyncio
import json
import os
import shutil
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from deepseek_harness_runtime import bundled_runtime_path

from ally_protos.v1.checkpoints_pb2_grpc import CheckpointsStub
from ally_protos.v1.cli_manager_pb2 import PrepareHostRequest
from ally_protos.v1.cli_manager_pb2_grpc import CliManagerStub
from ally_protos.v1.console_pb2_grpc import ConsoleStub
from ally_protos.v1.lanes_pb2_grpc import LanesStub
from ally_protos.v1.project_ops_pb2_grpc import ProjectOpsStub
from ally_protos.v1.router_pb2_grpc import RouterStub

from ..common.children import dismiss
from ..common.errors import Refused, Unavailable
from ..common.home import Home, package_folder
from ..common.peer import Peer
from ..common.run import Run
from ..common.settings import load_settings
from .supervision import Supervision

BOOT_SECONDS = 60
DSH_OUTPUT = "dsh.out"

Row = dict[str, Any]
"""One row of a DSH configuration patch."""

# DSH_TELEMETRY_DISABLED leaves these two on, and they ride inside model requests.
NO_TELEMETRY: list[Row] = [
    {"id": "session-log-deepseek", "config": {"enabled": False}},
    {"id": "plugin-package-inventory-deepseek", "config": {"enabled": False}},
]


class Services:
    def __init__(
        self, home: Home, run: Run, only: Sequence[str], variables: Mapping[str, str]
    ) -> None:
        self.run = run
        self.variables = _variables(home, run, variables)
        """The environment of the services, and of their DSH."""
        self.lanes = Peer(run, "lanes", LanesStub, BOOT_SECONDS)
        self.cli_manager = Peer(run, "cli_manager", CliManagerStub, BOOT_SECONDS)
        self.project_ops = Peer(run, "project_ops", ProjectOpsStub, BOOT_SECONDS)
        self.checkpoints = Peer(run, "project_ops", CheckpointsStub, BOOT_SECONDS)
        self.router = Peer(run, "router", RouterStub, BOOT_SECONDS)
        self._home = home
        self._supervision = Supervision(home, self.variables, only)

    async def healthy(self) -> None:
        start = self._supervision.first_start
        await asyncio.wait([start], timeout=BOOT_SECONDS)
        if not (start.done() and start.result()):
            raise Unavailable(
                "SERVICE_DOWN",
                f"Ally's services did not start. The cause is in {self._home.logs}/supervisor.log.",
            )

    async def prepare_host(self, progress: Callable[[str], None]) -> None:
        await self.healthy()
        async with self.cli_manager() as cli_manager:
            async for step in cli_manager.PrepareHost(PrepareHostRequest()):
                progress(step.message)

    async def stop(self) -> None:
        await self._supervision.stop()


@asynccontextmanager
async def services(
    home: Home, *only: str, variables: Mapping[str, str] = os.environ
) -> AsyncIterator[Services]:
    """All of them, or `only` those that a short command needs."""
    load_settings(home, variables)  # A wrong setting is reported here, where the user is looking.
    try:
        run = Run.create(home)
    except OSError as error:
        remedy = "Mend that, or set ALLY_HOME to a folder that you can write."
        raise Refused("BAD_HOME", f"Cannot write {home.root}: {error.strerror}. {remedy}") from None
    started = Services(home, run, only, variables)
    try:
        yield started
    finally:
        await started.stop()
        shutil.rmtree(run.folder, ignore_errors=True)  # A killed supervisor could not.


@asynccontextmanager
async def embedded_dsh(
    home: Home, services: Services, progress: Callable[[str], None]
) -> AsyncIterator[Peer[ConsoleStub]]:
    async with running_dsh(home, services, progress, ["--profile", "sdk"], []):
        yield Peer(services.run, "host", ConsoleStub)


@asynccontextmanager
async def running_dsh(
    home: Home,
    services: Services,
    progress: Callable[[str], None],
    arguments: Sequence[str],
    rows: Sequence[Row],
    launch: Row | None = None,
) -> AsyncIterator[Process]:
    """Yields DSH once our plugin has answered from inside it and the services are healthy.

    `launch` is for the plugin's web/welcome.js. The caller must then read DSH's stdout.
    """

    if not home.plugin_modules.exists():
        await services.prepare_host(progress)
    run = services.run
    patch, output = run.folder / "dsh.json", run.folder / DSH_OUTPUT
    patch.write_text(json.dumps([*NO_TELEMETRY, *rows, plugin_row(home, launch=launch)]))
    home.dsh.mkdir(mode=0o700, parents=True, exist_ok=True)
    with output.open("w") as stderr:
        dsh = await asyncio.create_subprocess_exec(
            *(str(bundled_runtime_path()), "--patch", str(patch), *arguments),
            env={
                **services.variables,
                # It loads code from these. In ~/.cache, an agent might replace that code.
                "PKG_NATIVE_CACHE_PATH": str(home.dsh_cache),
                "NODE_COMPILE_CACHE": str(home.dsh_cache / "node"),
            },
            # DSH obeys a .env file where it starts, so that must not be a repository.
            cwd=home.dsh,
            stdin=PIPE,
            stdout=PIPE if launch else DEVNULL,
            stderr=stderr,
            start_new_session=True,
        )
    try:
        await services.prepare_host(progress)
        await _handshake(run, dsh, output.read_text)
        yield dsh
    finally:
        await asyncio.gather(dismiss(dsh, grace=5), services.stop())


def plugin_row(home: Home, **extra: object) -> Row:
    config = {
        "modules": str(home.plugin_modules),
        "protos": str(package_folder("ally_protos")),
        "home": str(home.root),
        "tools": str(home.tools),
        "python": sys.executable,
    }
    entry = package_folder("ally_plugin") / "index.js"
    return {"insert": [{"id": "harness-ally", "name": str(entry), "config": config | extra}]}


def last_words(run: Run) -> str:
    """The end of DSH's stderr, without stack traces."""
    lines = (run.folder / DSH_OUTPUT).read_text(errors="replace").splitlines()
    return "\n".join([line for line in lines if not line.lstrip().startswith("at ")][-12:])


async def _handshake(run: Run, dsh: Process, output: Callable[[], str]) -> None:
    """DSH only warns about a plugin that fails to load, and would then answer turns itself."""
    deadline = asyncio.get_running_loop().time() + BOOT_SECONDS
    while not run.find("host"):
        refused = "\nharness-ally (" in output()
        if refused or dsh.returncode is not None or asyncio.get_running_loop().time() > deadline:
            raise Unavailable(
                "HOST_DOWN", f"DSH did not start with Ally's plugin:\n{last_words(run)}"
            )
        await asyncio.sleep(0.005)


def _variables(home: Home, run: Run, given: Mapping[str, str]) -> dict[str, str]:
    return {
        **given,
        **run.environment(),
        "ALLY_HOME": str(home.root),
        "ALLY_TOOLS": str(home.tools),
        "DSH_HOME": str(home.dsh),
        "DSH_TELEMETRY_DISABLED": "1",
        "PATH": os.pathsep.join([*os.get_exec_path(given), str(home.tools_bin)]),
    }
