import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import desk_db
import desk_notes
import desk_tasks
from plugscope.testing import check
from plugscope_api import RolledBack


@pytest.fixture
async def kit(plugscope_kit):
    kit = await plugscope_kit(desk_notes.plugin, desk_tasks.plugin, desk_db.plugin)
    await kit.here.tool.call("note_add", {"text": "Ann's birthday is in May"})
    await kit.here.tool.call("task_add", {"title": "Buy a present"})
    return kit


KEPT = ["Ann's birthday is in May", "1. Buy a present"]


async def contents(kit):
    found = await kit.here.tool.call("note_find", {"text": "Ann's"})
    return [found.content, (await kit.here.tool.call("task_list")).content]


async def move_to(kit, path):
    return (await kit.host.register(desk_db.plugin.configure(options={"path": path})))[kit.here.ref]


async def test_both_users_follow_the_provider_to_another_file_and_back(kit):
    await move_to(kit, "other.db")
    assert await contents(kit) == ["No note has that.", "There is nothing to do."]
    await move_to(kit, "desk.sqlite")
    assert await contents(kit) == KEPT


async def test_a_file_that_is_no_database_changes_nothing(kit):
    kit.write("letter.txt", "Dear Ann, this is not a database.")
    failure = (await move_to(kit, "letter.txt")).failure()
    assert (type(failure), failure.culprit, await contents(kit)) == (RolledBack, "desk.db", KEPT)


async def test_a_database_that_one_user_cannot_read_moves_neither(kit):
    with closing(sqlite3.connect(kit.directory / "old.db")) as old:
        old.execute("CREATE TABLE notes (body)")
    failure = (await move_to(kit, "old.db")).failure()
    assert (type(failure), failure.culprit, await contents(kit)) == (RolledBack, "desk.notes", KEPT)


async def test_without_the_provider_the_users_wait_and_then_come_back(kit):
    await kit.host.unregister("desk.db")
    waiting = [each.id for each in await kit.here.plugin.list() if each.waits_for == ("Db",)]
    assert waiting == ["desk.notes", "desk.tasks"]
    await kit.host.register(desk_db.plugin)
    assert await contents(kit) == KEPT


async def test_the_packages_pass_check_by_their_entry_points():
    reports = await check(*(Path(__file__).parents[1] / name for name in ("notes", "tasks", "db")))
    assert {report.plugin: report.faults for report in reports} == {"desk.notes": [], "desk.tasks": [], "desk.db": []}
    assert all(trial.tried for report in reports for trial in report.trials)
