"""What the rounds rely on in a Selection, for any application."""

import random
import sys
import threading
from types import SimpleNamespace

import anyio
import pytest

from plugscope.kernel import PluginEntry, PluginFolder
from plugscope.kernel.sources import Importer, SdkPlugins, Seen, Selector, Watcher, scan
from plugscope_api import DuplicateId, LocationRef, Plugin
from plugscope_runtime import Scope
from tests.support import write


def plugin(id, **flags):
    @Plugin.define(id, **flags)
    async def setup(ctx): ...

    return setup


def source(id, top=""):
    return f"from plugscope_api import Plugin\n{top}\n@Plugin.define({id!r})\nasync def plugin(ctx): ..."


def look(folder, *specs, trusted=True):
    entries = [PluginEntry(spec, folder, "config", True) for spec in specs]
    return scan(SimpleNamespace(plugins=entries, plugin_folders=[PluginFolder(folder, trusted)]), Seen())


@pytest.fixture
async def selecting(tmp_path):
    async with Scope() as scope:
        importer = Importer(scope, "chatbot")

        def make(sdk):
            internal = ([plugin("pre")], [plugin("post")])
            selector = Selector(LocationRef(tmp_path, project=tmp_path), importer, sdk, internal, 10)
            scope.defer(selector.close)
            return selector

        yield make


@pytest.mark.parametrize("id", ["new", "x.new", "x.1"])
async def test_one_register_costs_the_same_beside_a_thousand_plugins_as_beside_ten(tmp_path, selecting, id):
    async def lines_run(others):
        sdk = SdkPlugins([plugin(f"x.{number}") for number in range(others)], {})
        selector, found, lines = selecting(sdk), look(tmp_path, "-x.*", "x.1"), []
        assert len((await selector.select(found)).changed) == others + 2
        sdk.put(plugin(id))
        tracer = sys.gettrace()
        sys.settrace(trace := lambda *_: lines.append(1) or trace)
        try:
            selection = await selector.select(found)
        finally:
            sys.settrace(tracer)
        assert selection.changed == [id]
        return len(lines)

    assert await lines_run(1000) <= await lines_run(10)


async def test_selecting_again_gives_what_a_first_selection_would_and_names_what_changed(tmp_path, selecting):
    def summary(selection):
        return [(c.id, c.source, c.required, c.disabled_by) for c in selection.candidates], selection.problems

    chance, sdk = random.Random(0), SdkPlugins([], {})
    write(tmp_path / "file.py", source("a.file"))
    write(tmp_path / "b.py", "broken(")
    selector, found, before = selecting(sdk), look(tmp_path), {}
    for _ in range(200):
        for id in chance.choices(["a.1", "a.2", "b", "c", "a.file"], [4, 4, 4, 4, 1], k=chance.randrange(3)):
            if id in sdk.wanted and chance.random() < 0.7:
                sdk.remove(id)
            else:
                sdk.put(plugin(id, required=chance.random() < 0.3))
        if chance.random() < 0.2:
            found = look(
                tmp_path, *chance.choices(["-a.*", "a.*", "-*", "-c", "-b", "b", "pre"], k=chance.randrange(3))
            )
        if "a.file" in sdk.wanted:
            with pytest.raises(DuplicateId):
                await selector.select(found)
            sdk.remove("a.file")
        selection = await selector.select(found)
        assert summary(selection) == summary(await selecting(sdk).select(found))
        after = selection.by_id
        assert {*selection.changed} == {id for id in {*before, *after} if before.get(id) is not after.get(id)}
        before = after
    await selector.select(look(tmp_path, "-a.*"))
    assert not (await selector.select(look(tmp_path, "-a.*"))).changed


async def test_shared_tells_the_revision_of_the_modules_that_a_plugin_imports(tmp_path, selecting):
    write(tmp_path / "_db.py", "")
    for id, top in {"a": "from . import _db", "b": "from ._db import *", "c": "", "d": "from ._db import ("}.items():
        write(tmp_path / f"{id}.py", source(id, top))
    selector = selecting(SdkPlugins([], {}))
    old = (await selector.select(look(tmp_path))).by_id
    write(tmp_path / "_db.py", "# edited")
    new = await selector.select(look(tmp_path))
    assert new.changed == ["a", "b", "d"]
    assert old["a"].shared == old["b"].shared != new.by_id["a"].shared == new.by_id["b"].shared == new.by_id["d"].shared
    assert old["a"].shared_path == new.by_id["b"].shared_path == tmp_path
    assert (old["c"].shared, old["c"].shared_path) == (None, None)


async def test_another_application_has_its_own_entry_points_and_none_of_the_agents_words(
    tmp_path, selecting, monkeypatch
):
    write(tmp_path / "site/for_chatbot.py", source("filter"))
    write(tmp_path / "site/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    points = "[chatbot.plugins]\nacme-a = for_chatbot\n[plugscope.plugins]\nacme-b = for_chatbot\n"
    write(tmp_path / "site/acme-1.dist-info/entry_points.txt", points)
    monkeypatch.syspath_prepend(tmp_path / "site")
    write(tmp_path / "empty.py", "")
    write(tmp_path / "script.ts", "")
    selector = selecting(SdkPlugins([], {}))
    selection = await selector.select(look(tmp_path, "acme-a", "acme-b", "@acme/x"))
    del sys.modules["for_chatbot"]
    errors = {c.id: str(c.error) for c in selection.candidates if c.error}
    assert ([*errors], "filter" in selection.by_id, selection.idle) == (["empty", "acme-b", "@acme/x"], True, [])
    [held] = (await selector.select(look(tmp_path, trusted=False))).idle
    assert not [word for word in ("ctx.tool", "OpenCode", "plugscope") if word in f"{errors} {held.reason}"]


async def test_a_watcher_starts_its_thread_when_there_is_first_something_to_watch(tmp_path):
    async with Scope() as scope:
        threads, watcher, seen, told = {*threading.enumerate()}, Watcher(scope, enabled=True), Seen(), anyio.Event()
        watcher.follow("key", seen, told.set)
        await anyio.wait_all_tasks_blocked()
        assert {*threading.enumerate()} <= threads
        seen.note(tmp_path / "file")
        watcher.follow("key", seen, told.set)
        write(tmp_path / "file", "")
        with anyio.fail_after(20):
            await told.wait()
