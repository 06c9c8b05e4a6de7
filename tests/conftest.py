import gc
import os

import pytest
import structlog
from hypothesis import settings

from tests.postgres import cluster, programs

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=50)
settings.register_profile("long", database=None, deadline=None, max_examples=2000)
settings.load_profile("quick")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Keeps every test, and every process that it starts, away from the real user's files and keys."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    for kind in ("CONFIG", "DATA", "CACHE", "STATE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(home / kind.lower()))
    for vendor in ("OPENAI", "ANTHROPIC", "OPENROUTER"):
        monkeypatch.delenv(f"{vendor}_API_KEY", raising=False)
        monkeypatch.delenv(f"{vendor}_BASE_URL", raising=False)
    for name in [name for name in os.environ if name.startswith("OPENCODE_")]:
        monkeypatch.delenv(name)
    return home


@pytest.fixture(autouse=True)
def unconfigured_logs():
    """`capture_logs` leaves structlog configured, which would send later tests' logs elsewhere."""
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def postgres():
    if programs() is None:
        reason = "PostgreSQL's `initdb` is not installed. On Debian or Ubuntu: apt-get install postgresql"
        (pytest.fail if os.environ.get("PLUGSCOPE_TEST_POSTGRES") == "required" else pytest.skip)(reason)
    with cluster() as running:
        yield running


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    """Each kind of store, empty."""
    return _empty_store(request, tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def shared_store(request, tmp_path):
    """Each kind of store that outlives a Host, and that several can share."""
    return _empty_store(request, tmp_path)


def _empty_store(request, folder):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_store()
    return ":memory:" if request.param == "memory" else folder / "data/store.db"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return (os.cpu_count() or 1) + 1  # many tests wait for a process or a timer


def pytest_collection_finish():
    """Many tests collect garbage, and need not go through all the vendors' SDKs each time.

    Full collections are left to them: one that comes unasked is long enough to be a stall, or to pass a short deadline.
    """
    gc.collect()
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 10**9)


def pytest_collection_modifyitems(items):
    def is_possible(item):  # psycopg runs on asyncio only
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        on_postgres = "postgres" in (chosen.get("store"), chosen.get("shared_store"))
        return chosen.get("anyio_backend") != "trio" or not on_postgres

    items[:] = filter(is_possible, items)
