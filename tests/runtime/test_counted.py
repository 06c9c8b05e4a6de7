from contextvars import ContextVar

import anyio
import pytest

from plugscope_runtime import CleanupTimeout, Scope, ScopeClosed
from plugscope_runtime.lowlevel import CountedScope
from tests.runtime.common import Boom, raises, raises_later, slowly, until_cancelled


def test_the_last_release_after_retiring_runs_plain_finalizers_with_no_event_loop():
    log, version = [], CountedScope("v1")
    version.defer(log.append, "closed")
    version.hold()
    version.release()
    version.hold()
    version.retire()
    version.hold()
    version.release()
    assert (log, version.users, version.closing) == ([], 1, False)
    version.release()
    assert (log, version.users, version.closed) == (["closed"], 0, True)
    with pytest.raises(ScopeClosed, match="v1 has closed"):
        version.hold()
    with pytest.raises(RuntimeError, match="v1 was released more often"):
        version.release()


async def test_its_closing_can_be_awaited_and_takes_no_more_users():
    log, version = [], CountedScope("v1")
    version.defer(slowly, log, "closed")
    with anyio.move_on_after(0) as waited:
        await version.wait_closed()
    assert waited.cancelled_caught and not version.closing
    version.retire()
    with pytest.raises(ScopeClosed, match="v1 is closing"):
        version.hold()
    await version.wait_closed()
    assert log == ["closed"]


@pytest.mark.parametrize("finalizer", [raises, raises_later])
async def test_the_errors_of_a_close_that_nobody_asked_for_are_crashes(finalizer):
    def retired(**options):
        version = CountedScope(**options)
        version.defer(finalizer, Boom())
        version.retire()
        return version

    crashes = []
    await retired(on_crash=crashes.append).wait_closed()
    async with Scope(on_crash=crashes.append) as scope:
        await retired(parent=scope).wait_closed()
        assert (len(crashes), scope.snapshot().children) == (2, ())
    with pytest.raises(Boom):
        async with Scope() as scope:
            retired(parent=scope)
            await anyio.sleep_forever()
    with pytest.raises(Boom):
        await retired().wait_closed()


async def test_closed_with_its_parent_it_waits_for_its_users_before_it_ends_anything():
    log, parent = [], Scope()
    version = CountedScope(parent=parent)
    version.spawn(until_cancelled, log)
    version.hold()
    async with anyio.create_task_group() as group:
        group.start_soon(parent.close)
        await anyio.wait_all_tasks_blocked()
        log.append("released")
        version.release()
    assert log == ["released", "task"]


async def test_a_deadline_bounds_the_wait_for_users():
    log = []
    with pytest.raises(CleanupTimeout, match="v1: .* 1 of its users"):
        async with Scope(deadline=0.01) as scope:
            version = CountedScope("v1", parent=scope)
            version.defer(log.append, "closed")
            version.hold()
    version.release()
    assert log == ["closed"]


def test_finalizers_do_not_see_the_context_of_the_last_user():
    seen, user = [], ContextVar("user", default="nobody")
    version = CountedScope()
    version.defer(lambda: seen.append(user.get()))
    user.set("ann")
    version.retire()
    assert seen == ["nobody"]
