"""A Kernel that stands alone, and an extension that somebody else could have written."""

import subprocess
import sys
import time
from typing import Never, Protocol

import pytest
from attrs import frozen
from returns.result import Failure

from plugscope import Extension, Host, Kernel
from plugscope.kernel import Lifecycle, Locations, Registry, Work
from plugscope.store import Database, Migrations
from plugscope_api import (
    BaseContext,
    ConfigError,
    Event,
    LocationRef,
    NotReady,
    Plugin,
    PluginClosed,
    Surface,
    Unavailable,
    after_setup,
    implementation,
)
from plugscope_runtime import Effect, effect, layer, need, run
from tests.kernel.common import INCOMING, JOBS, Message, Spam, do, doing, hooking, kernel_with
from tests.support import status, until, write

ALONE = """
import sys

class Refuse:
    def find_spec(self, name, path=None, target=None):
        if name.startswith(("plugscope.agent", "plugscope_api.agent")) or name.partition(".")[0] in sys.argv[1:]:
            raise ImportError(f"{name} is not for a Kernel")

sys.meta_path.insert(0, Refuse())
import asyncio
from plugscope import Kernel
from plugscope_api import BaseContext, HookPoint, Plugin

POINT = HookPoint("point", list)

@Plugin.define("adds")
async def plugin(ctx: BaseContext) -> None:
    await ctx.hook(POINT, lambda event: event.append(ctx.id))

async def main():
    async with Kernel.open("chatbot", plugins=[plugin]) as kernel:
        here = await kernel.location()
        print(await here.fire(POINT, []), [each.state for each in await here.plugin.list()])

asyncio.run(main())
"""


def test_it_runs_with_the_agent_and_its_libraries_unimportable(home, tmp_path):
    libraries = "httpx2 yaml re2 tree_sitter tree_sitter_bash mcp rich cyclopts starlette genai_prices sqlite3"
    command = [sys.executable, "-c", ALONE, *libraries.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=60)
    assert (done.stdout.strip(), done.stderr) == ("['adds'] ['active', 'active', 'active']", "")
    assert not [*home.rglob("*.db")]


async def test_a_refusal_is_a_typed_failure_and_any_other_error_a_defect():
    def refuse(message):
        if "buy" in message.text:
            raise Spam(message.text)
        message.seen.append(1 / len(message.text))

    async with kernel_with(hooking(refuse)) as (_, here):
        assert (await run(here.fire(INCOMING, Message("hi")))).unwrap().seen == [0.5]
        assert isinstance((await run(here.fire(INCOMING, Message("buy")))).failure(), Spam)
        with pytest.raises(ZeroDivisionError):
            await run(here.fire(INCOMING, Message("")))


async def test_it_reads_no_file_of_the_agents_and_starts_none_of_its_plugins(tmp_path):
    write(tmp_path / "opencode.json", "{ broken")
    write(tmp_path / ".plugscope/plugins/p.py", "raise SystemExit")
    async with Kernel.open("chatbot", store=":memory:", config={"agents": 3}) as kernel:
        here = await kernel.location(tmp_path, workspace="w")
        assert [each.id for each in await here.plugin.list()] == ["plugscope.rpc", "plugscope.explain"]
        assert ["'agents' is ignored" in each.message for each in await here.plugin.problems()] == [True]
        assert not hasattr(here, "tool")


async def test_its_default_store_is_made_on_first_use_in_the_applications_folder(home):
    contexts = []

    async def count():
        async with Kernel.open("chatbot", plugins=[Plugin.define("p")(contexts.append)]) as kernel:
            await kernel.location()
            made = [path.relative_to(home).as_posix() for path in home.rglob("*.db")]
            return made, await contexts[-1].storage.location.update("n", lambda n: n + 1, 0)

    assert await count() == ([], 1)
    assert await count() == (["data/chatbot/store.db"], 2)


async def test_folders_are_trusted_and_reloaded(tmp_path):
    def source(text):
        return f"""
        from plugscope_api import Plugin
        from tests.kernel.common import INCOMING

        @Plugin.define("file")
        async def plugin(ctx):
            await ctx.hook(INCOMING, lambda message: message.seen.append(({text!r}, ctx.options.get("n"))))
        """

    async def seen():
        return (await here.fire(INCOMING, Message())).seen

    async def reloaded():
        return await seen() == [("two", 1)]

    write(tmp_path / "plugins/file.py", source("one"))
    config = {"plugins": [{"package": "file", "options": {"n": 1}}, "-hooking"]}
    async with kernel_with(hooking(print), folders=[tmp_path / "plugins"], config=config, watch=True) as (_, here):
        assert await seen() == [("one", 1)]
        assert (await status(here, "hooking")).state == "disabled"
        write(tmp_path / "plugins/file.py", source("two"))
        await until(reloaded)


async def test_installed_plugins_are_in_the_applications_entry_point_group(tmp_path, monkeypatch):
    write(
        tmp_path / "chat_extra.py", "from plugscope_api import Plugin\nplugin = Plugin.define('extra')(lambda c: None)"
    )
    write(tmp_path / "chat_extra-1.dist-info/METADATA", "Name: chat_extra\nVersion: 1\n")
    write(tmp_path / "chat_extra-1.dist-info/entry_points.txt", "[chatbot.plugins]\nnice-name = chat_extra\n")
    monkeypatch.syspath_prepend(tmp_path)
    async with kernel_with(config={"plugins": ["nice-name"]}) as (_, here):
        assert (await status(here, "extra")).state == "active"
    del sys.modules["chat_extra"]


@pytest.mark.parametrize(
    ("plugins", "message"),
    [
        ("acme", "expected a list"),
        ([3], r"plugins\[0\]: expected a name"),
        ([{"package": "a", "option": {}}], "Did you mean 'options'"),
        ([{"package": "a", "required": "no"}], "required must be a bool"),
    ],
)
async def test_a_bad_plugins_list_says_how_to_mend_it(plugins, message):
    with pytest.raises(ConfigError, match=message):
        async with kernel_with(config={"plugins": plugins}):
            pass


@pytest.mark.parametrize(
    ("opening", "message"),
    [
        (lambda: Kernel.open("../x"), "needs a name"),
        (lambda: Kernel.open("x", folders="plugins"), r"folders=\['plugins'\]"),
        (lambda: Kernel.open("x", folder=["plugins"]), "Did you mean 'folders'"),
        (lambda: Kernel.open("x", ask="queue"), "has no option 'ask'"),
    ],
)
def test_a_bad_option_says_how_to_mend_it(opening, message):
    with pytest.raises((TypeError, ValueError), match=message):
        opening()


@frozen
class Joined(Event):
    user: str


async def test_an_application_emits_its_own_events_and_no_others():
    heard, contexts = [], []

    @Plugin.define("p")
    async def plugin(ctx):
        contexts.append(ctx)
        await ctx.event.subscribe(Joined, heard.append)

    async with kernel_with(plugin) as (kernel, here), await here.event.subscribe(Joined) as stream:
        journal, elsewhere = kernel.journal(here), await kernel.location(workspace="other")
        await contexts[0].event.emit(Joined(here.ref, "ann"))
        await here.event.emit(Joined(here.ref, "bob"))
        assert [(await anext(stream)).user for _ in "ab"] == ["ann", "bob"]
        await journal.flush()
        assert [type for _, type, _, _ in (await journal.after(0)).entries] == ["Joined", "Joined"]
        with pytest.raises(TypeError, match="only plugscope emits a PluginClosed"):
            here.event.emit(PluginClosed(here.ref, "p", 1, ()))
        with pytest.raises(ValueError, match="cannot be emitted in"):
            await here.event.emit(Joined(elsewhere.ref, "eve"))
    assert [event.user for event in heard] == ["ann", "bob"]


async def test_explain_knows_an_applications_domains_and_points_by_name():
    async with kernel_with(doing("backup", print), hooking(print), extension=Extension(domains=[JOBS])) as (_, here):
        by_name, by_domain = await here.explain.record("job", "backup"), await here.explain.own_record(JOBS, "backup")
        assert by_name == by_domain
        assert [(change.verb, change.plugin) for change in by_name.changes] == [("add", "backup")]
        assert [site.plugin for site in (await here.explain.hook("incoming")).hooks] == ["hooking"]
        assert await do(here, "backup") is None


async def test_a_host_is_a_kernel_and_runs_a_kernels_plugin(tmp_path):
    async with Host.open(plugins=[hooking(lambda message: message.seen.append(1))], store=":memory:") as host:
        assert isinstance(host, Kernel)
        assert (await (await host.location(tmp_path)).fire(INCOMING, Message())).seen == [1]


class Bounced(Exception):
    pass


class MailOperations(Protocol):
    @after_setup
    def send(self, to: str, *, text: str = "hi") -> Effect[int, Bounced, Never]:
        """Queue a letter, and say how many there are."""


class Mail(Surface, MailOperations):
    name = "mail"


class Outbox:
    def __init__(self, database):
        self._database = database

    @implementation(Bounced)
    async def send(self, to, *, text="hi"):
        if "@" not in to:
            raise Bounced(to)
        await self._database.write(("INSERT INTO mail_outbox VALUES (?, ?)", (to, text)))
        return len(await self._database.read("SELECT * FROM mail_outbox"))


@effect
def outbox():
    return Outbox((yield from need(Database)))


MAIL_TABLES = Migrations("mail_outbox", (("CREATE TABLE mail_outbox (address TEXT, text TEXT)",),))


async def test_an_extension_brings_a_surface_its_tables_and_its_plugins(store):
    failures = []

    @Plugin.define("mail.welcome")
    async def welcome(ctx: BaseContext):
        await ctx.hook(INCOMING, lambda message: ctx.surface(Mail).send(message.text))
        with pytest.raises(NotReady, match="mail.send in setup") as raised:
            await ctx.surface(Mail).send("too@early")
        failures.append(raised.value)

    mail = Extension(location_layer=layer(MailOperations).build(outbox()), first=[welcome], migrations=MAIL_TABLES)
    async with kernel_with(extension=mail, store=store) as (_, here):
        await here.fire(INCOMING, Message("a@example.com"))
        assert await here.surface(Mail).send("b@example.com", text="yo") == 2
        assert isinstance(result := await run(here.surface(Mail).send("nobody")), Failure)
        assert (type(result.failure()), len(failures)) == (Bounced, 1)
        with pytest.raises(TypeError, match="unexpected keyword argument 'txt'"):
            here.surface(Mail).send("b@example.com", txt="yo")


async def test_a_surface_that_a_plugin_provides_is_unavailable_without_it():
    class Counting:
        @implementation()
        async def send(self, to, *, text="hi"):
            return len(text)

    provider = Plugin.define("mail", provides=layer(MailOperations).value(Counting()))(lambda ctx: None)
    async with kernel_with(provider) as (kernel, here):
        assert await here.surface(Mail).send("a@example.com") == 2
        await kernel.unregister("mail")
        with pytest.raises(Unavailable, match="no plugin serves `mail`"):
            await here.surface(Mail).send("a@example.com")


async def test_an_extension_hears_of_each_start_and_stop_and_can_start_a_location_again():
    heard, kept = [], []

    @effect
    def listening():
        lifecycle, work = (yield from need(Lifecycle)), (yield from need(Work))
        locations, registry = (yield from need(Locations)), (yield from need(Registry))

        async def started():
            heard.append(("started", [version.id for version in registry.current.ranks][-1]))

        async def stopping():
            heard.append(("stopping", work.closing, locations.closing))

        lifecycle.after_start(started)
        lifecycle.before_stop(stopping)
        kept.append(locations)

    extension = Extension(location_layer=layer(Bounced).build(listening()))
    async with Kernel.open("chatbot", plugins=[hooking(print)], extension=extension) as kernel:
        here = await kernel.location(workspace="acme")
        assert await kernel.evict(here)
        assert kept[0].refs() == [here.ref]
        assert (await kept[0].services(here.ref))[LocationRef] == here.ref
        await kernel.settled()
    assert heard == [
        ("started", "hooking"),
        ("stopping", True, False),
        ("started", "hooking"),
        ("stopping", True, True),
    ]


async def test_one_stream_has_the_events_of_all_locations_in_order_and_ends_with_the_kernel():
    async with Kernel.open("chatbot") as kernel:
        events, began = kernel.subscribe(Joined), time.time()
        for workspace in "aba":
            here = await kernel.location(workspace=workspace)
            await here.event.emit(Joined(here.ref, "ann"))
    heard = [event async for event in events]
    assert [event.location.workspace for event in heard] == [*"aba"]
    assert began <= heard[0].time <= heard[2].time <= time.time()
    assert heard[0] == heard[2]
