import pytest

from plugscope_runtime import Scope
from tests.runtime.common import Connections


@pytest.fixture
def world():
    connections = Connections()
    yield connections
    assert connections.open == set()


@pytest.fixture
async def scope(world):
    async with Scope() as scope:
        yield scope
