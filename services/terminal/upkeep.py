"""`ally serve`, `ally install` and `ally trust`: the commands that need no DSH."""

import asyncio
import json
import os

from ally_protos.v1.cli_manager_pb2 import HarnessRef, InstallRequest, PrepareHostRequest
from ally_protos.v1.lanes_pb2 import Trust

from . import inputs, stack
from .command import Terminal
from .options import DSH
from .wording import harmless

PARENT_CHECK_SECONDS = 0.5


async def serve(terminal: Terminal, parent: int) -> None:
    async with stack.services(terminal.home) as services:
        await services.healthy()
        terminal.view.say(json.dumps(services.run.environment()))
        while os.getppid() == parent:  # noqa: ASYNC110 - no portable event tells of that
            await asyncio.sleep(PARENT_CHECK_SECONDS)


async def install(terminal: Terminal, names: list[str]) -> None:
    view = terminal.view
    wanted = dict.fromkeys(inputs.utf8(name).lower() for name in names)
    async with stack.services(terminal.home) as services, services.cli_manager() as cli_manager:
        view.status("Installing")
        # Every name is checked before anything is downloaded.
        harnesses = [
            await cli_manager.GetHarness(HarnessRef(id=id_)) for id_ in wanted if id_ != DSH
        ]
        async for progress in cli_manager.PrepareHost(PrepareHostRequest()):
            view.note(progress.message)
        if DSH in wanted:
            view.say("DeepSeek Harness is ready.")
        for harness in harnesses:
            view.status("Installing")
            async for progress in cli_manager.Install(InstallRequest(harness=harness.id)):
                view.note(progress.message)
            view.say(harmless(f"{harness.name} {harness.tested_version} is ready."))


async def trust(terminal: Terminal, name: str, trusted: bool) -> None:
    # Trust can be taken back from a folder that is gone.
    folder = inputs.folder(name) if trusted else inputs.utf8(str(inputs.path(name)))
    async with stack.services(terminal.home) as services, services.lanes() as lanes:
        await lanes.SetTrust(Trust(folder=folder, trusted=trusted))
    verdict = "may now run" if trusted else "will not run"
    terminal.view.say(harmless(f"Hooks and MCP commands in {folder} {verdict}."))
