"""Hot reload of files and folders."""

import os
import shutil
import sys
import threading
import weakref

import anyio
import pytest
from returns.result import Success

from plugscope_api import ConfigChanged, ConfigError, PluginSettled, Replaced, RolledBack, Started, Stopped
from plugscope_runtime import run
from tests.support import opened, status, until, until_collected, write

FILE = """
from plugscope_api import Plugin, Tool

async def which(input, call):
    return "{}"

@Plugin.define("{}")
async def plugin(ctx):
    await ctx.tool.transform(lambda tools: tools.add(Tool(name=ctx.id, execute=which)))
"""
PACKAGE = """
from plugscope_api import Plugin, Tool

async def which(input, call):
    if call.caller:
        await call.caller()
    from .inner import helper
    return helper.VALUE

@Plugin.define("p")
async def plugin(ctx):
    await ctx.tool.transform(lambda tools: tools.add(Tool(name="p", execute=which)))
"""


def save(root, text, id="p"):
    return write(root / f".plugscope/plugins/{id}.py", FILE.format(text, id))


def save_package(root, text):
    write(root / ".plugscope/plugins/p/inner/__init__.py", "")
    write(root / ".plugscope/plugins/p/inner/helper.py", f"VALUE = '{text}'")
    write(root / ".plugscope/plugins/p/__init__.py", PACKAGE)


async def serves(here, text):
    async def does():
        return (await run(here.tool.call("p"))).map(lambda result: result.content) == Success(text)

    return await until(does)


def namespaces():
    return {name for name in sys.modules if name.startswith("plugscope_files.")}


async def test_only_the_changed_plugin_restarts_and_a_broken_edit_keeps_the_old_version(tmp_path):
    save(tmp_path, "v1")
    save(tmp_path, "other", "q")
    async with opened(tmp_path, watch=True) as (_, here):
        news = await here.event.subscribe(PluginSettled)
        save(tmp_path, "v2")
        assert (await anext(news)).outcome == Replaced("p", 2, 1)
        save(tmp_path, 'unclosed"')
        failure = (await anext(news)).outcome
        assert (type(failure), failure.serving, failure.line) == (RolledBack, 2, 4)
        assert (await here.tool.call("p")).content == "v2"
        path = save(tmp_path, "v3")
        assert (await anext(news)).outcome == Replaced("p", 4, 2)
        path.unlink()
        assert (await anext(news)).outcome == Stopped("p", 4)
        assert (await status(here, "q")).revision == 1


async def test_a_first_plugin_is_noticed_in_a_project_that_had_no_folder_for_it(tmp_path):
    async with opened(tmp_path, watch=True) as (_, here):
        news = await here.event.subscribe(PluginSettled)
        save(tmp_path, "v1")
        assert (await anext(news)).outcome == Started("p", 1)


async def test_the_watch_survives_saving_by_rename_and_a_rebuilt_folder(tmp_path):
    save_package(tmp_path, "v1")
    async with opened(tmp_path, watch=True) as (_, here):
        for text in ("v2", "v3"):
            write(tmp_path / "draft", f"VALUE = '{text}'").replace(tmp_path / ".plugscope/plugins/p/inner/helper.py")
            assert await serves(here, text)
        for text, folder in (("v4", ".plugscope/plugins/p"), ("v5", ".plugscope")):
            shutil.rmtree(tmp_path / folder)
            save_package(tmp_path, text)
            assert await serves(here, text)
            write(tmp_path / ".plugscope/plugins/p/inner/helper.py", f"VALUE = '{text}+'")
            assert await serves(here, f"{text}+")


async def test_an_edit_behind_a_link_is_noticed(tmp_path):
    target = write(tmp_path / "shared/real.py", FILE.format("v1", "p"))
    (tmp_path / "project/.plugscope/plugins").mkdir(parents=True)
    (tmp_path / "project/.plugscope/plugins/p.py").symlink_to(target)
    async with opened(tmp_path / "project", watch=True) as (_, here):
        for text in ("v2", "v3"):
            write(target, FILE.format(text, "p"))
            assert await serves(here, text)


async def test_a_helpers_edit_runs_even_with_the_same_size_and_time_and_old_modules_are_freed(tmp_path):
    before = namespaces()
    save_package(tmp_path, "v1")
    helper = tmp_path / ".plugscope/plugins/p/inner/helper.py"
    async with opened(tmp_path) as (_, here):
        assert (await here.tool.call("p")).content == "v1"
        old, then = namespaces() - before, helper.stat()
        function = weakref.ref((await here.tool.get("p")).execute)
        helper.write_text("VALUE = 'v2'")
        os.utime(helper, ns=(then.st_atime_ns, then.st_mtime_ns))
        await here.plugin.refresh()
        assert (await here.tool.call("p")).content == "v2"
        await until_collected(lambda: function() is None)
        assert (len(old), old & namespaces()) == (4, set())
    assert namespaces() == before
    assert not [*tmp_path.rglob("__pycache__")]


async def test_an_old_version_that_imports_late_gets_its_own_helper(tmp_path):
    async def replace():
        save_package(tmp_path, "v2")
        await here.plugin.refresh()

    save_package(tmp_path, "v1")
    async with opened(tmp_path) as (_, here):
        assert (await here.tool.call("p", caller=replace)).content == "v1"
        assert (await here.tool.call("p")).content == "v2"


async def test_config_edits_apply_and_a_broken_one_keeps_what_was_serving(tmp_path):
    save(tmp_path, "v1")
    async with opened(tmp_path, watch=True) as (_, here):
        changes = await here.event.subscribe(ConfigChanged)
        modules = namespaces()
        write(tmp_path / "plugscope.json", {"plugins": [{"package": "p", "options": {"n": 1}}]})
        await anext(changes)
        assert (await status(here, "p")).revision == 2
        assert namespaces() == modules
        write(tmp_path / "plugscope.json", '{"plugins": [')
        assert (await until(here.plugin.problems))[0].line == 1
        with pytest.raises(ConfigError):
            await here.plugin.refresh()
        assert (await here.tool.call("p")).content == "v1"
        write(tmp_path / "plugscope.json", {"plugins": ["-p"]})
        await anext(changes)
        assert ((await status(here, "p")).state, await here.plugin.problems()) == ("disabled", [])


async def test_one_watcher_serves_every_location(tmp_path):
    for name in "abcdefgh":
        save(tmp_path / name, "v1")
    async with opened(tmp_path / "a", watch=True) as (host, _):
        threads = threading.active_count()
        locations = [await host.location(tmp_path / name) for name in "bcdefgh"]
        assert threading.active_count() <= threads + 1
        for here in locations:
            save(here.ref.directory, "v2")
        with anyio.fail_after(20):
            assert all([await serves(here, "v2") for here in locations])


async def test_an_exclusive_plugin_that_is_restored_still_imports_its_own_helper(tmp_path):
    package = PACKAGE.replace('"p")', '"p", exclusive=True)')
    save_package(tmp_path, "v1")
    write(tmp_path / ".plugscope/plugins/p/__init__.py", package)
    async with opened(tmp_path) as (_, here):
        save_package(tmp_path, "v2")
        write(tmp_path / ".plugscope/plugins/p/__init__.py", package + "    1 / 0")
        assert isinstance((await here.plugin.refresh())["p"].failure(), RolledBack)
        assert (await here.tool.call("p")).content == "v1"
