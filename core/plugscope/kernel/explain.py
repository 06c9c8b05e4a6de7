"""Explains records and hooks, from what the serving generation already holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any

import attrs

from plugscope_api import (
    BaseContext,
    Change,
    Domain,
    ExplainedHook,
    ExplainedRecord,
    ExplainOperations,
    HookSite,
    NothingToExplain,
    Plugin,
    implementation,
)
from plugscope_api.domain import Edit, suggest
from plugscope_api.rpc import RPCS
from plugscope_api.secrets import MASK
from plugscope_api.surface import surfaces_of
from plugscope_runtime import layer

from .config import CONFIG
from .extension import Extension, FieldSources
from .state.events import EVENTS
from .state.generation import Generation, Table
from .state.registry import Registry
from .state.version import Handler

_MAX_DEPTH = 32


class _Explainer:
    def __init__(self, ctx: BaseContext) -> None:
        self._ctx = ctx
        self._extension = ctx.service(Extension)

    @implementation(NothingToExplain)
    async def record(self, domain: str, id: str) -> ExplainedRecord:
        surfaces = surfaces_of(self._extension.context)
        known = (*(each.domain for each in surfaces if hasattr(each, "domain")), *self._extension.domains, RPCS)
        domains = {each.name: each for each in known}
        if domain not in domains:
            raise NothingToExplain(f"There is no domain {domain!r}.{suggest(domain, [*domains])}")
        return await self.own_record(domains[domain], id)

    @implementation(NothingToExplain)
    async def own_record(self, domain: Domain[Any, Any], id: str) -> ExplainedRecord:
        generation = await self._generation()
        table = generation[domain]
        sources = partial(self._extension.field_sources, generation[CONFIG].records["config"])
        changes = tuple(_changes(domain, id, table, sources))
        if not changes:
            hint = suggest(id, [*table.records]) or " No plugin or file gives any."
            raise NothingToExplain(f"There is no {domain.name} {id!r}.{hint}{await self._absentees()}")
        kept = "the whole domain keeps its last good value" if domain.guarded else "its last good edits stand"
        notes = tuple(f"The transform of {fault.owner.id} is failing, so {kept}." for fault in table.faults)
        fields = _plain(table.records[id]) if id in table.records else None
        return ExplainedRecord(domain.name, id, fields, _names(table.default, id), changes, notes)

    @implementation(NothingToExplain)
    async def hook(self, name: str) -> ExplainedHook:
        hooks = (await self._generation()).hooks
        attached = (each.points.values() for each in surfaces_of(self._extension.context))
        points = (*(point for own in attached for point in own), EVENTS, *hooks)
        names = [*dict.fromkeys(point.name for point in points)]
        found = [name] if name in names else [each for each in names if each.endswith(f".{name}")]
        if len(found) > 1:
            raise NothingToExplain(f"{name!r} could be {' or '.join(found)}. Give the whole name.")
        if not found:
            raise NothingToExplain(f"No hook point is named {name!r}.{suggest(name, names)}")
        handlers = [handler for point, own in hooks.items() if point.name == found[0] for handler in own]
        return ExplainedHook(found[0], hook_sites(handlers))

    async def _generation(self) -> Generation:
        """The one that this operation has leased: in a plugin's setup, the one being built."""
        with await self._ctx.service(Registry).lease() as lease:
            return lease.generation

    async def _absentees(self) -> str:
        absent = [f"{p.id} ({p.state.replace('_', ' ')})" for p in await self._ctx.plugin.list() if p.revision is None]
        return f" It may belong to a plugin that is not running: {', '.join(absent[:10])}." if absent else ""


def hook_sites(handlers: Iterable[Handler]) -> tuple[HookSite, ...]:
    """Who registered each of these hooks, and where."""
    return tuple(HookSite(handler.owner.id, str(handler.line)) for handler in handlers)


def _names(default: str | None, id: str) -> bool:
    """A default may carry a `#variant`."""
    return default is not None and id in (default, default.partition("#")[0])


def _changes(
    domain: Domain[Any, Any], id: str, table: Table, sources: Callable[[str, str, str], FieldSources | None]
) -> Iterator[Change]:
    values: dict[str, Any] | None = None
    for transform, all_edits in table.history:
        plugin, site = transform.owner.id, (str(transform.line),)
        edits = [edit for edit in all_edits if edit.id == id or (edit.verb == "set_default" and _names(edit.id, id))]
        origins = sources(plugin, domain.name, id) if edits else None
        for edit, following in zip(edits, [*edits[1:], None], strict=False):
            if edit.verb == "set_default":
                yield Change("set_default", plugin, (origins and origins.of_edit(edit.verb)) or site, {})
            elif edit.verb == "remove":
                values = None
                if following is None or following.verb != "add":  # which would replace it anyway
                    yield Change("remove", plugin, (origins and origins.of_edit(edit.verb)) or site, {})
            else:
                verb = "add" if values is None else edit.verb
                before, given = _applied(domain, edit, values)
                values = before | given
                changed = {name for name in given if _differs(before[name], given[name])}
                shown = {f.name: _shown(f, given[f.name]) for f in _fields(domain.record) if f.name in given}
                for files, names in _chosen(edit, [*shown], changed, origins):
                    yield Change(verb, plugin, files or site, {name: shown[name] for name in names})
                    verb = "update"


def _chosen(
    edit: Edit, given: list[str], changed: set[str], origins: FieldSources | None
) -> list[tuple[tuple[str, ...], list[str]]]:
    """The fields that an edit meant to set, by the files that gave them.

    A whole record has every field, and config repeats the values that it merges with: neither has chosen them all.
    """
    if origins is None:
        return [((), [name for name in given if edit.verb == "update" or name in changed])]
    by_files: dict[tuple[str, ...], list[str]] = {}
    for name in given:
        if (files := origins.of_field(name)) or name in changed:
            by_files.setdefault(files or origins.of_record(), []).append(name)
    return sorted(by_files.items(), key=lambda group: origins.rank(group[0])) or [(origins.of_record(), [])]


def _applied(
    domain: Domain[Any, Any], edit: Edit, values: dict[str, Any] | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values that an `add` or an `update` starts from, and those that it gives, by field name."""
    fields = [field for field in _fields(domain.record) if field.name != "id"]
    if edit.verb == "add":
        return dict(_defaults(fields)), {field.name: getattr(edit.value, field.name) for field in fields}
    given = {field.name: edit.value[field.alias] for field in fields if field.alias in edit.value}
    return dict(_defaults(fields)) if values is None else values, given


def _defaults(fields: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for field in fields:
        factory = getattr(field.default, "factory", None) or getattr(field, "default_factory", None)
        # Any other factory may give something new at each call, so its value counts as chosen.
        yield field.name, factory() if factory in (dict, list, tuple, set, frozenset) else field.default


def _differs(before: Any, after: Any) -> bool:
    return before is not after and (before == after) is not True  # an array's == is not a bool


def _fields(kind: type[Any]) -> Sequence[Any]:
    return attrs.fields(kind) if attrs.has(kind) else dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()


def _shown(field: Any, value: Any, depth: int = 0) -> Any:
    if field.repr or value is None or (isinstance(value, str | tuple | list | Mapping) and not value):
        return _plain(value, depth)
    return MASK


def _plain(value: Any, depth: int = 0) -> Any:
    """JSON data. An object that does not say which of its fields are secret is given by its class alone."""
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, PurePath | date):
        return str(value)
    if depth < _MAX_DEPTH:
        if isinstance(value, Mapping):
            return {str(key): _plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [_plain(item, depth + 1) for item in value]
        if fields := _fields(type(value)):
            return {field.name: _shown(field, getattr(value, field.name), depth + 1) for field in fields}
    return f"<{getattr(value, '__qualname__', type(value).__qualname__).rpartition('<locals>.')[2].strip('<>')}>"


@Plugin.define("plugscope.explain", provides=lambda ctx: layer(ExplainOperations).value(_Explainer(ctx)))
async def plugin(ctx: BaseContext) -> None:
    """Provides `ctx.explain`."""
