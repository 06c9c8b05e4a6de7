"""A change runs only the transforms that it can affect, and the result is that of running them all."""

import random
from collections import Counter
from contextlib import suppress
from functools import partial

import anyio
import pytest
from attrs import define, frozen
from returns.result import Success

from plugscope import Kernel
from plugscope_api import Domain, DomainChanged, Editor, HookPoint, Plugin
from plugscope_runtime.lowlevel import current_scope


@frozen
class Item:
    id: str
    text: str = ""
    action: object = None


ITEMS = Domain("item", Item)
POINT = HookPoint("point", list)
VERBS = ["add"] * 6 + ["update", "remove"] * 2 + ["wrap", "get", "list", "set_default", "default", "read", "raise"]


@define(eq=False)
class Script:
    """A transform whose every edit depends on all that it has looked at so far."""

    domain: Domain
    steps: list
    name: str
    last_good: tuple = ()

    @staticmethod
    def draw(rng, domains):
        level = rng.randrange(3)
        readable = domains if rng.random() < 0.2 else domains[:level]  # so there is a circle now and then
        steps = [
            (rng.choice(VERBS), rng.choice("abcdef"), rng.choice(readable or [None])) for _ in range(rng.randint(1, 4))
        ]
        return Script(domains[level], steps, str(rng.randrange(1000)))

    def __call__(self, editor):
        text = self.name
        for verb, id, other in self.steps:
            match verb:
                case "add":
                    editor.add(Item(id, text))
                case "update":
                    editor.update(id, text=text)
                case "wrap":
                    editor.update(id, action=len)
                case "remove" | "set_default":
                    getattr(editor, verb)(id)
                case "raise" if editor.get(id):
                    raise ValueError(id)
                case "get" if editor.get(id) is None:
                    return
                case "get":
                    text += editor.get(id).text[-9:]
                case "list":
                    text += "".join(each.id + each.text[-2:] for each in editor.list())
                case "default":
                    text += str(editor.default())
                case "read" if other:
                    text += "".join(each.id + each.text[-2:] for each in editor.read(other).values())


def full_replay(domains, plugins, last):
    """Each domain's records with their owners, and its default; and who raises. `last` is the result before."""
    tables, raised, replaying = {}, set(), []
    scripts = [(id, script) for id, own in plugins.items() for script in own]

    def redo(script, editor):
        for verb, id, value in script.last_good:
            editor.update(id, **value) if verb == "update" else getattr(editor, verb)(value or id)

    def read(domain):
        if domain in replaying:
            raise RuntimeError("a circle")
        if domain not in tables:
            replaying.append(domain)
            records, owners, default, good, faulty = {}, {}, None, {}, False
            for plugin, script in (each for each in scripts if each[1].domain is domain):
                editor = Editor(domain, after := {**records}, edits := [], read, default)
                try:
                    script(editor)
                    good[script] = edits
                except (ValueError, RuntimeError):
                    raised.add(plugin)
                    faulty = True
                    redo(script, editor := Editor(domain, after := {**records}, edits := [], read, default))
                for verb, id, value in edits:
                    if verb == "remove":
                        owners.pop(id, None)
                    elif verb == "add" or (verb == "update" and ("action" in value or id not in owners)):
                        owners[id] = plugin
                records, default = after, editor.default()
            if not (faulty and domain.guarded):
                last[domain] = records, {} if domain.guarded else owners, default
                for script, edits in good.items():
                    script.last_good = edits
            tables[replaying.pop()] = last[domain]
        return tables[domain][0]

    for domain in (*(script.domain for _, script in scripts), *domains):
        read(domain)
    return [([*tables[d][0].values()], tables[d][1], tables[d][0].get(tables[d][2])) for d in domains], raised


async def contents(reader):
    records = await reader.list()
    assert [await reader.get(id) for id in "abcdef"] == [{r.id: r for r in records}.get(id) for id in "abcdef"]
    usable = () if reader.domain.guarded else records  # its last good value may be of versions that have closed
    owners = {each.id: await reader.use(each.id, lambda _: current_scope().name) for each in usable}
    return records, owners, await reader.default()


@pytest.mark.parametrize("seed", (0, 1, 2, 3, 4, 35))
async def test_any_run_of_changes_ends_as_a_full_replay_does(seed, tmp_path):
    rng, guarded, last = random.Random(seed), seed % 3 == 0, {}
    domains = [Domain("first", Item), Domain("second", Item, create=Item, guarded=guarded), Domain("third", Item)]
    serving, definitions, contexts, started, read_in_setup = {}, {}, {}, {}, []

    def define_plugin(id):
        scripts, reads = [Script.draw(rng, domains) for _ in range(rng.randint(0, 3))], rng.random() < 0.5

        async def setup(ctx):
            own, seen = {}, None
            for script in scripts:
                own[script] = await ctx.domain(script.domain).transform(script)
                seen = [await ctx.domain(each).list() for each in domains] if reads else None
            await ctx.hook(POINT, lambda called: called.append(id))
            started[id] = ctx, own
            read_in_setup.append(seen)

        return Plugin.define(id)(setup)

    async def register(id):
        plugin = define_plugin(id)
        [outcome] = (await kernel.register(plugin)).values()
        if isinstance(outcome, Success):
            definitions[id], (contexts[id], serving[id]) = plugin, started[id]
        else:
            definitions.pop(id, None)  # what serves is not what is wanted
            read_in_setup.append(None)

    async with Kernel.open("test", data=tmp_path, watch=False) as kernel:
        here, before = await kernel.location(), [[], [], []]
        for _ in range(60):
            id, choice = f"p{rng.randrange(8)}", rng.random()
            read_in_setup.clear()
            events = await here.event.subscribe(DomainChanged)
            if id not in serving or choice < 0.4:
                others = [f"p{rng.randrange(8)}" for _ in range(0 if guarded else rng.choice([0, 0, 2]))]
                async with anyio.create_task_group() as together:
                    for each in dict.fromkeys([id, *others]):
                        together.start_soon(register, each)
                if others:  # they may have taken several rounds
                    for own in serving.values():
                        for script in own:
                            script.last_good = published_edits(contexts, script)
            elif choice < 0.5:
                await kernel.unregister(id)
                del serving[id]
            elif choice < 0.6 and id in definitions:  # it goes on serving, and ranks last
                kernel._sdk.remove(id)
                await kernel.register(definitions[id])
            elif choice < 0.8:
                with suppress(ValueError, RuntimeError):
                    script = Script.draw(rng, domains)
                    serving[id][script] = await contexts[id].domain(script.domain).transform(script)
            elif serving[id]:
                await serving[id].pop(rng.choice([*serving[id]])).dispose()
            statuses = [each for each in await here.plugin.list() if each.id in serving]
            expected, raised = full_replay(domains, {each.id: serving[each.id] for each in statuses}, last)
            assert [await contents(here.domain(each)) for each in domains] == expected
            assert {each.id for each in statuses if each.state == "degraded"} == raised
            assert await here.fire(POINT, []) == [each.id for each in statuses]
            now = [records for records, _, _ in expected]
            if read_in_setup and None not in read_in_setup and not raised:
                assert read_in_setup[-1] == now
            events.close()
            changed = {domain.name for domain, old, new in zip(domains, before, now, strict=True) if {*old} != {*new}}
            assert changed <= {event.domain async for event in events}
            before = now


def published_edits(contexts, script):
    transforms = (each for ctx in contexts.values() for each in ctx._port._version.transforms.get(script.domain, ()))
    return next(each.edits for each in transforms if each.fn is script)


async def test_only_the_transforms_that_would_find_something_else_run_again_until_a_reload(tmp_path):
    runs, contexts = Counter(), []

    def plugin(id, edit):
        def transform(items):
            runs[id] += 1
            edit(items)

        async def setup(ctx):
            contexts.append(ctx)
            await ctx.domain(ITEMS).transform(transform)

        return Plugin.define(id)(setup)

    def add(id, items):
        items.add(Item(id))

    plugins = [
        plugin("early-lister", lambda items: items.list()),
        plugin("a", partial(add, "a")),
        plugin("b", partial(add, "b")),
        plugin("updates-a", lambda items: items.update("a", text="new")),
        plugin("gets-b", lambda items: items.get("b")),
        plugin("default", lambda items: items.default()),
        plugin("late-lister", lambda items: items.list()),
    ]
    async with Kernel.open("test", plugins=plugins, data=tmp_path, watch=False) as kernel:
        await kernel.location()
        runs.clear()
        await kernel.register(plugin("a", partial(add, "a")))
        assert runs == {"a": 1, "updates-a": 1, "late-lister": 1}
        runs.clear()
        await contexts[0].domain(ITEMS).reload()
        assert runs == {each.id: 1 for each in plugins}
