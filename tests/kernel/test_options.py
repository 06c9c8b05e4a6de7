"""A revision keeps its options as they were when it was registered."""

import dataclasses
import threading
from collections import UserDict, deque
from types import MappingProxyType
from typing import Any

import attrs
import pydantic
import pytest

from plugscope_api import Plugin, Replaced, RolledBack, Unchanged
from tests.support import opened


@attrs.frozen
class Attrs:
    value: Any


@dataclasses.dataclass(slots=True)
class Data:
    value: Any


class Model(pydantic.BaseModel):
    value: Any


def recording(seen, kind=None):
    @Plugin.define("p", options=kind)
    async def plugin(ctx):
        seen.append(ctx.options)
        assert "broken" not in repr(ctx.options)

    return plugin


async def outcome(host, here, plugin):
    result = (await host.register(plugin))[here.ref]
    return type(result.value_or(None) or result.failure())


@pytest.mark.parametrize("kind", [None, Attrs, Data, Model])
async def test_a_change_at_any_depth_is_seen_and_never_reaches_the_version_that_worked(tmp_path, kind):
    seen, items = [], ["one"]
    inner = (MappingProxyType({"a": UserDict(b=deque([Attrs(Data(Model(value=items)))]))}),)
    options = (kind or dict)(value=inner)
    plugin = recording(seen, kind).configure(options=options)
    async with opened(tmp_path, plugin) as (host, here):
        assert await outcome(host, here, plugin.configure(options=options)) is Unchanged
        items.append("two")
        assert await outcome(host, here, plugin.configure(options=options)) is Replaced
        items.append("three")
        assert await outcome(host, here, plugin) is Replaced
        worked = repr(options)
        items.append("broken")
        assert await outcome(host, here, plugin) is RolledBack
        assert repr(seen[2]) == worked
        assert await host.evict(here)
        await here.plugin.list()
        assert (len(seen), repr(seen[-1])) == (6, worked)


async def test_values_that_are_equal_but_not_alike_differ(tmp_path):
    plugin = recording([])
    values = [1, 1.0, True, [1], (1,), {1}, {True}, {1: 0}, {True: 0}, {"a": 0, "b": 0}, {"b": 0, "a": 0}, 0.0, -0.0]
    async with opened(tmp_path, plugin) as (host, here):
        for value in values:
            assert await outcome(host, here, plugin.configure(options={"value": value})) is Replaced
        for expected in (Replaced, Unchanged):
            assert await outcome(host, here, plugin.configure(options={"value": float("nan")})) is expected


async def test_live_objects_are_shared_and_a_plugin_cannot_edit_its_own_revision(tmp_path):
    seen, lock, client, loop = [], threading.Lock(), attrs.make_class("Client", [], eq=False)(), []
    loop.append(loop)
    plugin = recording(seen, Data).configure(options=Data([lock, client, loop]))
    async with opened(tmp_path, plugin) as (host, here):
        assert seen[0].value[0] is lock and seen[0].value[1] is client
        seen[0].value.clear()
        assert await outcome(host, here, plugin) is Unchanged
        await host.location(tmp_path, workspace="other")
        assert len(seen[1].value) == 3
