"""A required plugin that cannot be imported is still known to be required."""

import sys

import pytest

from plugscope_api import Blocked
from tests.support import giving, opened, saying, status, write

GUARD = """
from plugscope_api import Plugin

NAME, STRICT = "company.guard", True

@Plugin.define(NAME, required=STRICT)
async def plugin(ctx): ...
"""
TOOL = giving(saying("hi"))


async def assert_blocked(here, id="company.guard"):
    with pytest.raises(Blocked, match=id):
        await here.tool.call("say")
    assert (await status(here, id)).required


@pytest.mark.parametrize(
    ("file", "damaged"), [("g.py", ""), ("g.py", GUARD[:60]), ("g.py", "broken("), ("g/__init__.py", None)]
)
async def test_a_guard_damaged_while_evicted_blocks_there_elsewhere_and_in_the_next_run(tmp_path, file, damaged):
    path = write(tmp_path / ".plugscope/plugins" / file, GUARD)
    async with opened(tmp_path, TOOL) as (host, here):
        assert await host.evict(here)
        path.unlink() if damaged is None else write(path, damaged)
        await assert_blocked(here)
        await assert_blocked(await host.location(tmp_path, workspace="other"))
    async with opened(tmp_path, TOOL, config={"plugins": ["-company.*"]}) as (_, here):
        await assert_blocked(here)
        write(path, GUARD.replace("True", "False"))
        await here.plugin.refresh()
    write(path, "")
    async with opened(tmp_path, TOOL) as (_, here):
        assert (await here.tool.call("say")).content == "hi"


async def test_a_guard_is_known_by_its_link_when_that_leads_somewhere_new(tmp_path):
    (link := tmp_path / ".plugscope/plugins/g.py").parent.mkdir(parents=True)
    link.symlink_to(write(tmp_path / "v1/g.py", GUARD))
    async with opened(tmp_path, TOOL) as (host, here):
        assert await host.evict(here)
        link.unlink()
        link.symlink_to(write(tmp_path / "v2/g.py", ""))
        await assert_blocked(here)


async def test_an_installed_guard_that_no_longer_imports_blocks(tmp_path, monkeypatch):
    path = write(tmp_path / "site/acme_guard.py", GUARD)
    monkeypatch.syspath_prepend(path.parent)
    async with opened(tmp_path, config={"plugins": ["acme_guard"]}):
        del sys.modules["acme_guard"]
    write(path, "import a_library_that_has_gone")
    async with opened(tmp_path, TOOL, config={"plugins": ["acme_guard"]}) as (_, here):
        await assert_blocked(here)


@pytest.mark.parametrize("rest", ["required", "required=", "required=Tr", "required=True)\nasync de"])
async def test_a_guard_that_was_never_seen_whole_is_known_by_its_text(tmp_path, rest):
    write(tmp_path / ".plugscope/plugins/g.py", f'@Plugin.define("company.guard", {rest}')
    async with opened(tmp_path, TOOL) as (_, here):
        await assert_blocked(here)


@pytest.mark.parametrize(
    ("package", "id"), [("./.plugscope/plugins/g.py", "g"), ("company.guard",) * 2, ("company.*",) * 2]
)
async def test_an_empty_file_is_known_by_the_config_that_requires_it(tmp_path, package, id):
    write(tmp_path / ".plugscope/plugins/g.py", "")
    async with opened(tmp_path, TOOL, config={"plugins": [{"package": package, "required": True}]}) as (_, here):
        await assert_blocked(here, id)
