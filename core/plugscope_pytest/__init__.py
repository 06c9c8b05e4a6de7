"""plugscope's pytest plugin: `@pytest.mark.no_leaks`, `--no-leaks`, and the fixture `plugscope_kit`.

Every pytest run in the environment loads it, so it imports the detectors (`leaks`) only if a test is to be checked, and
the host (`kits`) only for a test that opens a Kit.
"""

from collections.abc import AsyncIterator, Iterator
from inspect import isasyncgenfunction, iscoroutinefunction
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .kits import Kits


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("plugscope").addoption(
        "--no-leaks",
        action="store_true",
        help="fail each test that leaves a task, thread, process, descriptor, temporary file or setting behind",
    )
    parser.addini("no_leaks_tolerate", "a leak whose line contains one of these is no fault", type="linelist")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "no_leaks(tolerate=(), enabled=True): fail this test if it leaves anything running, open or changed"
    )


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    if config.getoption("no_leaks") or any(item.get_closest_marker("no_leaks") for item in session.items):
        from .leaks import Leaks

        config.pluginmanager.register(Leaks())


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report: pytest.TestReport) -> tuple[str, str, str] | None:
    """A checked test has not passed until its fixtures have cleaned up, so its teardown's report speaks for it."""
    if not getattr(report, "no_leaks", False) or hasattr(report, "context"):  # which a subtest's report has
        return None
    if report.when == "call":
        return "", "", ""
    return ("passed", ".", "PASSED") if report.passed else ("failed", "F", "FAILED")


@pytest.fixture
def plugscope_kit(request: pytest.FixtureRequest, _plugscope_anyio: "Kits | None") -> "Iterator[Kits]":
    """`kit = await plugscope_kit(plugin, ...)` opens a Kit until the test ends, and fails it if anything leaked."""
    from .kits import Kits

    kits = _plugscope_anyio or Kits(request.node, closes_itself=True)
    yield kits
    kits.conclude()


@pytest.fixture
async def _plugscope_anyio(request: pytest.FixtureRequest, anyio_backend: object) -> "AsyncIterator[Kits]":
    """Has anyio's plugin run the test, and keeps its event loop until the Kits have closed."""
    from .kits import Kits

    kits = Kits(request.node, closes_itself=False)
    yield kits
    await kits.close()
    kits.conclude()


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Keep anyio's plugin out of a Kit's test that it does not run."""
    if "_plugscope_anyio" in metafunc.fixturenames and not _is_for_anyio(metafunc):
        metafunc.fixturenames[:] = [name for name in metafunc.fixturenames if name != "anyio_backend"]
        metafunc.parametrize("_plugscope_anyio", [None], ids=[getattr(pytest, "HIDDEN_PARAM", "asyncio")])


def _is_for_anyio(metafunc: pytest.Metafunc) -> bool:
    config, test = metafunc.config, metafunc.definition
    fixtures = [found[-1] for name, found in test._fixtureinfo.name2fixturedefs.items() if name != "_plugscope_anyio"]
    has_asyncio = config.pluginmanager.has_plugin("asyncio")
    if has_asyncio and test.get_closest_marker("asyncio"):
        return False
    if "anyio_backend" in test._fixtureinfo.initialnames or any("anyio_backend" in each.argnames for each in fixtures):
        return True
    if has_asyncio and (config.option.asyncio_mode or config.getini("asyncio_mode")) == "auto":
        return False
    inner = getattr(getattr(metafunc.function, "hypothesis", None), "inner_test", metafunc.function)
    return any(iscoroutinefunction(fn) or isasyncgenfunction(fn) for fn in (inner, *(each.func for each in fixtures)))
