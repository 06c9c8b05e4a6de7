"""Where plugins come from, which are chosen, and in what order."""

import sys

import pytest

from plugscope_api import Blocked, DuplicateId, Plugin
from tests.support import giving, opened, saying, status, write


def source(id, *, flags=""):
    """A plugin whose tool, named as it is, returns its options."""
    return f"""
    from plugscope_api import Plugin, Tool

    @Plugin.define("{id}"{flags})
    async def anything(ctx):
        await ctx.tool.transform(lambda tools: tools.add(Tool(name=ctx.id, execute=lambda i, c: str(ctx.options))))
    """


async def states(here):
    return {each.id: each.state for each in await here.plugin.list() if each.origin != "internal"}


async def test_rank_is_internal_pre_sdk_discovered_configured_internal_post(tmp_path):
    plugins = tmp_path / ".plugscope/plugins"
    write(plugins / "b.py", source("b"))
    write(plugins / "a/__init__.py", source("a"))
    write(plugins / "_helper.py", "raise SystemExit")
    write(plugins / ".hidden.py", "raise SystemExit")
    write(tmp_path / "elsewhere/c.py", source("c"))
    write(tmp_path / "elsewhere/d.py", source("d"))
    write(tmp_path / "plugscope.json", {"plugins": ["./elsewhere/d.py", (tmp_path / "elsewhere/c.py").as_uri()]})
    async with opened(tmp_path, giving(id="sdk")) as (_, here):
        ids = [each.id if each.origin != "internal" else "internal" for each in await here.plugin.list()]
    first = ids.index("sdk")
    assert ids[first - 1 : first + 6] == ["internal", "sdk", "a", "b", "d", "c", "internal"]


async def test_one_file_reached_twice_has_its_first_position_and_its_last_options(tmp_path):
    write(tmp_path / ".plugscope/plugins/a.py", source("a"))
    write(tmp_path / ".plugscope/plugins/b.py", source("b"))
    (tmp_path / "link.py").symlink_to(tmp_path / ".plugscope/plugins/a.py")
    entries = [{"package": "./link.py", "options": {"n": n}} for n in (1, 2)]
    async with opened(tmp_path, config={"plugins": entries}) as (_, here):
        assert [*await states(here)] == ["a", "b"]
        assert (await here.tool.call("a")).content == "{'n': 2}"


async def test_a_bare_name_is_an_installed_module_or_an_entry_point(tmp_path, monkeypatch):
    site = tmp_path / "site"
    write(site / "by_module.py", source("module"))
    write(site / "by_point.py", source("point"))
    write(site / "acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    write(site / "acme-1.dist-info/entry_points.txt", "[plugscope.plugins]\nacme-tools = by_point:anything\n")
    monkeypatch.syspath_prepend(site)
    entries = ["by_module", "acme-tools", "by_point", "not_there", "@acme/opencode-thing@1.2", "./thing.ts"]
    async with opened(tmp_path, config={"plugins": entries}) as (_, here):
        assert await states(here) == {
            "module": "active",
            "point": "active",
            "not_there": "failed",
            "@acme/opencode-thing@1.2": "unsupported",
            "thing.ts": "unsupported",
        }
    del sys.modules["by_module"], sys.modules["by_point"]


async def test_selectors_apply_in_order_and_never_disable_a_required_plugin(tmp_path):
    plugins = [giving(id=id) for id in ("x.a", "x.b", "xy")] + [giving(id="x.guard", required=True)]
    config = {"plugins": ["-x.*", "x.b", "-x.guard", "-typo", "-plugscope.rpc"]}
    async with opened(tmp_path, *plugins, config=config) as (_, here):
        assert await states(here) == {"x.a": "disabled", "x.b": "active", "xy": "active", "x.guard": "active"}
        assert (await status(here, "plugscope.rpc")).state == "disabled"
        required, typo = map(str, await here.plugin.problems())
    assert "x.guard is required" in required
    assert "'-typo' matches no plugin" in typo


async def test_two_sources_with_one_id_reject_the_whole_round(tmp_path):
    write(tmp_path / ".plugscope/plugins/a.py", source("same"))
    async with opened(tmp_path) as (host, here):
        write(tmp_path / ".plugscope/plugins/b.py", source("same"))
        write(tmp_path / ".plugscope/plugins/c.py", source("innocent"))
        with pytest.raises(DuplicateId, match=r"a\.py and .*b\.py"):
            await here.plugin.refresh()
        assert await states(here) == {"same": "active"}
        assert (await here.plugin.problems())[0].error
        with pytest.raises(DuplicateId):
            await host.location(tmp_path, workspace="cold")
        (tmp_path / ".plugscope/plugins/b.py").unlink()
        await here.plugin.refresh()
        assert (await states(here), await here.plugin.problems()) == ({"same": "active", "innocent": "active"}, [])
        assert isinstance((await host.register(giving(id="same")))[here.ref].failure(), DuplicateId)


async def test_an_untrusted_project_imports_nothing_and_disables_nothing(tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w').close()"
    write(tmp_path / ".plugscope/plugins/found.py", trap)
    write(tmp_path / "named.py", trap)
    write(tmp_path / "plugscope.json", {"plugins": ["./named.py", "this", "-mine"]})
    async with opened(tmp_path, giving(id="mine"), trust=None) as (_, here):
        assert await states(here) == {"mine": "active"} | dict.fromkeys(
            ["found", "named", "this", "-mine"], "held_back"
        )
    assert not (tmp_path / "ran").exists()
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("async def MyPlugin(client):\n    return {'tool.execute.before': print}", "OpenCode V1"),
        (source("a") + source("b").replace("anything", "other"), "several plugins (a, b)"),
        ("#\n\ndef broken(:", "bad.py:3  SyntaxError"),
        ("import sys\nsys.exit(2)", "bad.py:2  SystemExit"),
    ],
)
async def test_a_file_that_gives_no_plugin_fails_alone_and_says_why(tmp_path, text, message):
    write(tmp_path / ".plugscope/plugins/bad.py", text)
    write(tmp_path / ".plugscope/plugins/good.py", source("good"))
    async with opened(tmp_path) as (_, here):
        bad = await status(here, "bad")
        assert (await status(here, "good")).state == "active"
    assert (bad.state, bad.imported, bad.failure.phase) == ("failed", False, "import")
    assert message in str(bad.failure)


async def test_a_required_guard_that_cannot_even_be_imported_blocks_calls(tmp_path):
    write(tmp_path / ".plugscope/plugins/g.py", source("company.guard", flags=", required=True") + "oops(")
    async with opened(tmp_path, giving(saying("hi"))) as (_, here):
        with pytest.raises(Blocked, match="company.guard"):
            await here.tool.call("say")


async def test_an_id_cannot_claim_the_cores_services(tmp_path):
    from plugscope.kernel import Registry

    @Plugin.define("plugscope.mine")
    async def plugin(ctx):
        ctx.service(Registry)

    async with opened(tmp_path, plugin) as (_, here):
        assert "needs Registry, which was not injected" in str((await status(here, "plugscope.mine")).failure)
