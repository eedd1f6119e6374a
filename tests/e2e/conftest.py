from pathlib import Path

import aiohttp
import pytest

from ally.terminal.scripted_model import ScriptedModel
from tests.support.environment import ROOT
from tests.support.stack import CLIS, booted


@pytest.fixture(scope="session")
async def shared_stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    config = {"dsh": str(ROOT / "deploy/plugin/dsh.js"), "addressFile": str(folder / "probe")}
    probe = {"id": "probe", "name": str(Path(__file__).with_name("probe_plugin.js"))}
    rows = [{"insert": [{**probe, "config": config}]}]
    async with ScriptedModel().serving() as model, booted(folder, model, rows) as stack:
        yield stack


@pytest.fixture
def stack(shared_stack):
    shared_stack.model.play()
    return shared_stack


@pytest.fixture
def in_dsh(stack):
    """Runs an action of probe_plugin.js on a session."""

    async def act(action, session, **arguments):
        body = {"action": action, "session": session.id, **arguments}
        async with aiohttp.request("POST", (stack.folder / "probe").read_text(), json=body) as done:
            assert done.ok, await done.text()
            return await done.json(content_type=None)

    return act


@pytest.fixture
async def model():
    """For a test that boots a stack of its own."""
    async with ScriptedModel().serving() as model:
        yield model


@pytest.fixture(params=CLIS)
def cli(request):
    return request.param


@pytest.fixture(params=[*CLIS, "dsh"])
def harness(request):
    return request.param
