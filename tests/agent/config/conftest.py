import pytest

from plugscope.agent.config import load_config
from plugscope.agent.settings import HostSettings
from plugscope.kernel import Seen
from plugscope_api import LocationRef


@pytest.fixture
def user(home):
    """The user's own config folder."""
    return home / "config" / "opencode"


@pytest.fixture
def load(tmp_path):
    """The Config of the project in tmp_path."""

    def load(inline=None, *, trust=True, directory=tmp_path, user_config=True, seen=None):
        location = LocationRef(directory, project=tmp_path)
        layers = () if inline is None else [inline]
        return load_config(location, HostSettings(user_config=user_config), layers, trust, seen or Seen())

    return load
