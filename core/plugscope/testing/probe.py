"""Probe: a version of a plugin that lets `check` see its Context, and what each of its transforms does."""

from collections.abc import Callable, Mapping, Sequence, Set
from enum import Enum
from functools import partial, wraps
from typing import Any

import attrs

from plugscope_api import Context, Domain, Plugin
from plugscope_api.action import Line
from plugscope_api.lowlevel import RPCS
from plugscope_runtime import Layer, layer
from plugscope_runtime.lowlevel import awaitable, is_pending

from .findings import describe
from .swapping import layer_of

Shapes = dict[str, Any]
"""Records by id, as `shape` gives them."""


class Planted(Exception):
    """The failure that `check` adds to the end of a setup."""


@attrs.define(eq=False)
class Replayed:
    """A transform, and the records as it last left them, or what it raised."""

    domain: Domain[Any, Any]
    where: str | None
    left: Shapes | Exception = attrs.Factory(dict)


class Probe:
    def __init__(self, plugin: Plugin[Any], *, fails: bool = False) -> None:
        self.original = plugin
        self.ctx: Context[Any] | None = None
        self.transforms: list[Replayed] = []
        own = plugin.layer or layer(Probe).value(self)

        def probed(ctx: Context[Any]) -> Layer[Any, Any, Any]:  # the first of a plugin's code to be given its ctx
            self.ctx, ctx._port = ctx, _Port(ctx._port, self.transforms)
            return layer_of(own, ctx)

        @wraps(plugin.setup)
        async def failing(ctx: Context[Any]) -> None:
            result = plugin.setup(ctx)
            if callable(cleanup := await awaitable(result) if is_pending(result) else result):
                ctx.scope.defer(cleanup)
            raise Planted("plugscope check made this version fail")

        self.plugin = attrs.evolve(plugin, layer=probed, setup=failing if fails else plugin.setup)

    async def replay(self) -> list[tuple[Replayed, str]]:
        """Replay each domain, and say of the first transform in it that then does otherwise, what it does."""
        assert self.ctx is not None
        changes: dict[object, tuple[Replayed, str]] = {}
        for domain in dict.fromkeys(each.domain for each in self.transforms):
            before = {each: each.left for each in self.transforms if each.domain is domain}
            await self.ctx.domain(domain).reload()
            for each, was in before.items():
                if isinstance(each.left, Exception):
                    changes.setdefault(domain, (each, f"raises {describe(each.left)}"))
                elif not isinstance(was, Exception) and (change := difference(was, each.left)):
                    changes.setdefault(domain, (each, change))
        return [*changes.values()]

    def blame(self, refusal: BaseException) -> str | None:
        """The line of the transform whose record was refused. A tool's refusal names it, and an RPC's does not."""
        for each in self.transforms:
            if isinstance(each.left, dict) and any(repr(id) in str(refusal) for id in each.left):
                return each.where
        return next((each.where for each in self.transforms if each.domain is RPCS), None)

    def is_named_in(self, error: BaseException) -> bool:
        return __file__ in str(error)

    async def stop(self) -> None:
        """Cancel this version's setup, if it has begun, and release what it has registered."""
        if self.ctx is not None:
            await self.ctx.scope.close()


class _Port:
    def __init__(self, port: Any, transforms: list[Replayed]) -> None:
        self._port = port
        self._transforms = transforms

    def __getattr__(self, name: str) -> Any:
        return getattr(self._port, name)

    def transform(self, domain: Domain[Any, Any], fn: Any, line: Line) -> Any:
        self._transforms.append(each := Replayed(domain, str(line)))

        def transform(editor: Any) -> Any:
            try:
                result = fn(editor)
            except Exception as error:
                each.left = error
                raise
            each.left = shapes(editor.list())
            return result

        return self._port.transform(domain, transform, line)


def shapes(records: Sequence[Any]) -> Shapes:
    return {record.id: _shape(record, ()) for record in records}


def _shape(value: Any, above: tuple[int, ...]) -> Any:
    """A deep copy to compare. What is made afresh on each replay and has no equality, like a closure, is its kind."""
    if id(value) in above:
        return ...
    inner: Callable[[Any], Any] = partial(_shape, above=(*above, id(value)))
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    if attrs.has(type(value)):
        return {field.name: inner(getattr(value, field.name)) for field in attrs.fields(type(value))}
    if isinstance(value, Mapping):
        return {key: inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(inner, value)]
    if isinstance(value, Set):
        return {*value}
    comparable = any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
    return value if comparable or value is None or isinstance(value, Enum) else type(value).__qualname__


def difference(before: Shapes, after: Shapes) -> str | None:
    """The first thing that differs, by name alone: a value may be a secret."""
    for id in (*before, *after):
        if id not in before or id not in after:
            return f"{'loses' if id in before else 'gains'} {id!r}"
        if fields := [name for name, value in before[id].items() if after[id].get(name) != value]:
            return f"changes the {', '.join(fields)} of {id!r}"
    return None
