"""`ally install --latest`, from a registry on loopback whose package wraps the real Codex."""

import asyncio
import re
from pathlib import Path

import pytest
from aiohttp.test_utils import RawTestServer

from ally.common.home import package_folder
from tests.cli_manager.registry import Registry
from tests.cli_manager.support import ACME
from tests.support.environment import TOOLS
from tests.support.projects import put
from tests.support.tools import link_tools


@pytest.mark.long
async def test_only_a_version_that_passes_is_switched_to(ally):
    tools = link_tools(ally.workspace / "tools")
    shipped = (package_folder("ally.cli_manager") / "harnesses/codex.toml").read_text()
    described = re.sub(r"\[program\].*?\n\n", lambda _: f"{ACME}\n", shipped, flags=re.DOTALL)
    put(ally.home, {"harnesses/acme.toml": described.replace('"Codex"', '"Acme"')})
    codex = next(TOOLS.glob("codex@*/node_modules/@openai/codex-*/vendor/*/bin/codex"))

    async def command(*arguments):
        return await asyncio.to_thread(ally, *arguments, ALLY_TOOLS=str(tools))

    registry = Registry()
    async with RawTestServer(registry.handle) as server:
        Path(ally.env["HOME"], ".npmrc").write_text(f"registry={server.make_url('/')}\n")
        registry.publish("2.0.0", f'exec {codex} "$@"')
        sound = await command("install", "--latest", "acme")
        registry.publish("3.0.0", "exit 1")
        broken = await command("install", "--latest", "acme")

    assert (sound.returncode, sound.stdout.splitlines()[-1]) == (0, "Acme 2.0.0 is ready."), (
        sound.stderr
    )
    assert (broken.returncode, "nothing was changed" in broken.stdout) == (1, True)
    assert [path.name for path in tools.glob("acme@*")] == ["acme@2.0.0"]
    assert "2.0.0 (managed). Ally was tested with 1.2.0" in (await command("doctor")).stdout
