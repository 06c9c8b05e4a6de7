"""Writes that happen only while a row exists."""

import anyio
import pytest

from plugscope.store import fenced, unfenced
from plugscope_api import StoreError
from tests.kernel.test_storage import storage
from tests.postgres import run_sql


def lease(store, name):
    run_sql(store, "CREATE TABLE IF NOT EXISTS leases (name TEXT)")
    run_sql(store, f"INSERT INTO leases VALUES ('{name}')")
    return fenced(("SELECT 1 FROM leases WHERE name = ?", [name]))


@pytest.mark.parametrize("taken", ["outer", "inner"])
async def test_no_write_passes_a_fence_whose_row_has_gone(tmp_path, shared_store, taken):
    async with storage(tmp_path, shared_store) as values:
        with lease(shared_store, "outer"), lease(shared_store, "inner"):
            assert await values.update("k", lambda count: count + 1, 0) == 1
            run_sql(shared_store, f"DELETE FROM leases WHERE name = '{taken}'")
            for write in (lambda: values.set("k", 5), lambda: values.remove("k"), lambda: values.update("k", str)):
                with pytest.raises(StoreError, match="taken this work over"):
                    await write()
            assert await values.get("k") == 1
            with unfenced():
                await values.set("k", 2)
        assert await values.update("k", lambda count: count + 1) == 3


@pytest.mark.parametrize("lost", [False, True], ids=["kept", "lost"])
async def test_work_that_outlives_a_fence_is_free_unless_it_was_lost(tmp_path, shared_store, lost):
    ended, refused = anyio.Event(), []

    async def later():
        await ended.wait()
        try:
            await values.set("k", 1)
        except StoreError:
            refused.append(True)

    async with storage(tmp_path, shared_store) as values:
        async with anyio.create_task_group() as tasks:
            with lease(shared_store, "mine") as fence:
                tasks.start_soon(later)
            run_sql(shared_store, "DELETE FROM leases")
            fence.lost = lost
            ended.set()
        assert (await values.get("k"), refused) == ((None, [True]) if lost else (1, []))
