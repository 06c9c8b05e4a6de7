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


CUT_SHORT = pytest.mark.no_leaks(tolerate=["finalizer"])
UNWATCHED = pytest.mark.no_leaks(enabled=False)
LEAKY_ON_PURPOSE = {
    "test_a_cancelled_error_that_nobody_asked_for_is_a_defect": CUT_SHORT,
    "test_a_deadline_cuts_a_stuck_manager_before_the_next_finalizer_runs": CUT_SHORT,
    "test_a_deadline_names_and_cuts_a_stuck_finalizer_and_the_rest_still_run": CUT_SHORT,
    "test_a_stuck_finalizer_is_named_and_stops_no_other": CUT_SHORT,
    "test_an_open_layer_takes_a_deadline_and_on_crash": CUT_SHORT,
    "test_common_slips_are_refused_with_the_right_form": pytest.mark.no_leaks(tolerate=["alive: scope"]),
    "test_the_last_sweep_of_asyncio_run_closes_a_scope_without_a_crash_or_a_hang": UNWATCHED,
    # The detectors take memory, hold a scope until the next collection, and give a snapshot its lines.
    "test_a_closed_scope_is_freed_without_the_cycle_collector": UNWATCHED,
    "test_a_snapshot_is_the_tree_of_what_is_alive": UNWATCHED,
    "test_an_evicted_key_is_freed_with_its_value_without_the_cycle_collector": UNWATCHED,
    "test_an_idle_location_costs_under_300_kb": UNWATCHED,
}


def pytest_itemcollected(item):
    if mark := LEAKY_ON_PURPOSE.get(item.originalname):
        item.add_marker(mark)


def pytest_collection_modifyitems(items):
    def is_possible(item):  # psycopg runs on asyncio only
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        on_postgres = "postgres" in (chosen.get("store"), chosen.get("shared_store"))
        return chosen.get("anyio_backend") != "trio" or not on_postgres

    items[:] = filter(is_possible, items)
