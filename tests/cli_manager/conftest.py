import pytest

from tests.support.tools import provide_tools


@pytest.fixture(scope="session", autouse=True)
def _tools():
    provide_tools()
