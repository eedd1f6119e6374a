import pytest

from ally.terminal.scripted_model import ScriptedModel
from tests.support.stack import CLIS, booted


@pytest.fixture(scope="session")
async def shared_stack(tmp_path_factory):
    async with (
        ScriptedModel().serving() as model,
        booted(tmp_path_factory.mktemp("stack"), model) as stack,
    ):
        yield stack


@pytest.fixture
def stack(shared_stack):
    shared_stack.model.play()
    return shared_stack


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
