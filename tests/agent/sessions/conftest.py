"""With PLUGSCOPE_TEST_SESSIONS=postgres, the tests here that would keep their sessions in memory use PostgreSQL."""

import os

import pytest

from plugscope import Host

ON_POSTGRES = os.environ.get("PLUGSCOPE_TEST_SESSIONS") == "postgres"


@pytest.fixture(autouse=ON_POSTGRES)
def memory_is_postgres(request, postgres, monkeypatch):
    chosen = getattr(getattr(request.node, "callspec", None), "params", {})
    if chosen.get("anyio_backend") == "trio":
        pytest.skip("psycopg runs on asyncio only")
    if chosen.get("store", chosen.get("shared_store")) in ("memory", "sqlite"):
        pytest.skip("it has a case for PostgreSQL")
    real = Host.open

    def open(**options):
        return real(**options | ({"store": postgres.new_store()} if options.get("store") == ":memory:" else {}))

    monkeypatch.setattr(Host, "open", staticmethod(open))


@pytest.fixture
def in_memory():
    """For a test that counts on a store which answers without waiting."""
    if ON_POSTGRES:
        pytest.skip("it needs a store in memory")
