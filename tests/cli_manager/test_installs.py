"""Managed installs with the real npm, from a registry on loopback that can stall and fail."""

import asyncio
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
from aiohttp.test_utils import RawTestServer

from ally.common.errors import Refused, Unavailable
from ally_protos.v1.cli_manager_pb2 import Program
from tests.cli_manager.registry import PASSWORD, Registry
from tests.cli_manager.support import booted, description, script
from tests.support.environment import scratch_environment
from tests.support.tools import node_folder


@pytest.fixture
def registry():
    return Registry()


@pytest.fixture
async def env(tmp_path, registry):
    async with RawTestServer(registry.handle) as server:
        env = scratch_environment(tmp_path, ALLY_TOOLS=str(tmp_path / "tools"))
        env["PATH"] += f":{node_folder()}"
        Path(env["HOME"], ".npmrc").write_text(f"registry={server.make_url('/')}\nglobal=true\n")
        yield env
        registry.open.set()


@pytest.fixture
async def manager(env):
    async with booted(env) as manager:
        manager.describe("acme", description())
        yield manager


def contents(manager):
    return sorted(path.name for path in manager.tools.iterdir() if path.name != ".lock")


@asynccontextmanager
async def stalled_install(manager, registry):
    """Yields the call, the worker and npm in mid-download, and then waits for both to end."""
    registry.open.clear()
    installing = asyncio.create_task(manager.install("acme"))
    await registry.asked.wait()
    processes = psutil.Process(manager.process.pid).children(recursive=True)
    yield installing, *processes
    async with asyncio.timeout(20):
        while any(map(is_running, processes)):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_callers_in_several_processes_share_one_install(manager, env, registry):
    async with booted(env) as other:
        async with stalled_install(manager, registry) as (first, *_):
            others = asyncio.gather(manager.install("acme"), other.install("acme"))
            with pytest.raises(Refused, match="not installed"):
                await other.launch("acme")
            registry.open.set()
        assert await first == ["Installing Acme 1.2.0"]
        assert "Installing" not in str(await others)
        assert (await other.launch("acme")).program.source == Program.SOURCE_MANAGED
    assert registry.downloads == 1
    assert contents(manager) == ["acme@1.2.0"]
    assert [path.name for path in Path(env["HOME"]).iterdir()] == [".npmrc"]


async def test_a_cancelled_install_leaves_nothing(manager, registry):
    async with stalled_install(manager, registry) as (installing, *_):
        installing.cancel()
    assert contents(manager) == []


async def test_a_killed_service_leaves_nothing(manager, registry):
    async with stalled_install(manager, registry) as (installing, *_):
        manager.process.kill()
        with pytest.raises(Unavailable):
            await installing
    assert contents(manager) == []


async def test_the_next_install_clears_up_after_a_killed_one(manager, registry):
    async with stalled_install(manager, registry) as (installing, worker, npm):
        worker.kill()
        npm.kill()
        with pytest.raises(Refused, match="cut short"):
            await installing
    assert (await manager.program("acme")).source == Program.SOURCE_MISSING
    registry.open.set()
    await manager.install("acme")
    assert contents(manager) == ["acme@1.2.0"]


async def test_an_install_that_lost_its_program_is_replaced(manager):
    (manager.tools / "acme@1.2.0" / "node_modules").mkdir(parents=True)
    assert await manager.install("acme") == ["Installing Acme 1.2.0"]
    assert Path((await manager.launch("acme")).argv[0]).exists()


async def test_a_failed_install_says_why_quotes_nothing_and_leaves_nothing(manager):
    for right, wrong, cause in [
        ('"acme-cli"', '"absent"', "no such package"),
        ('"acme-cli"', '"private"', "refused access"),
        ("bin/acme", "bin/other", "came without"),
    ]:
        manager.describe("acme", description().replace(right, wrong))
        with pytest.raises(Refused, match=cause) as failure:
            await manager.install("acme")
        log = (manager.home / "logs" / "cli_manager.log").read_text()
        assert PASSWORD not in failure.value.message + log
        assert contents(manager) == []


async def test_an_unusable_tools_folder_is_explained(manager):
    manager.tools.touch()
    with pytest.raises(Refused, match="ALLY_TOOLS"):
        await manager.install("acme")


async def test_a_helper_comes_from_conda_forge_for_a_cli_on_path(manager, env, tmp_path):
    script(tmp_path / "path" / "acme", "echo acme 1.2.0")
    manager.describe("acme", description(program='helpers = ["rg"]'))
    with pytest.raises(Refused, match="needs ripgrep"):
        await manager.launch("acme")

    assert await manager.install("acme", only_if_missing=True) == ["Installing ripgrep"]
    assert (await manager.launch("acme")).program.source == Program.SOURCE_PATH
    assert contents(manager) == ["bin", "ripgrep"]
    assert shutil.which("rg", path=manager.tools / "bin")
    assert [path.name for path in Path(env["HOME"]).iterdir()] == [".npmrc"]


async def test_a_failed_conda_download_says_why_and_quotes_nothing(env, registry):
    async with RawTestServer(registry.handle) as refusing_proxy:
        proxy = str(refusing_proxy.make_url("/").with_user("me").with_password(PASSWORD))
        async with booted({**env, "HTTPS_PROXY": proxy}) as manager:
            with pytest.raises(Refused, match=r"conda-forge failed.*proxy") as failure:
                await manager.prepare_host()
    assert PASSWORD not in failure.value.message
    assert contents(manager) == []
