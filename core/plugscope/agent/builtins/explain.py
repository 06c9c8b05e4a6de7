"""Explains records, hooks and permissions, from what the serving generation already holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from enum import Enum
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import attrs

from plugscope.kernel import EVENTS, Generation, Handler, Registry, Table, Transform, serve
from plugscope_api import (
    AGENTS,
    AUTH_METHODS,
    TOOLS,
    Access,
    Change,
    Context,
    Domain,
    ExplainedHook,
    ExplainedPermission,
    ExplainedRecord,
    HookSite,
    NothingToExplain,
    Origin,
    Plugin,
)
from plugscope_api.agent.permission import EVALUATE
from plugscope_api.context import surfaces_of
from plugscope_api.domain import Edit, suggest
from plugscope_api.rpc import RPCS
from plugscope_api.secrets import MASK

from ..config import Config, config_in
from ..config.normalising import ACTIONS
from ..permission import Permissions
from ..permission.paths import EXTERNAL
from ..permission.rulebook import STRICTNESS
from ..sessions import origin_in
from . import configured, providers, sources
from .interop import mcp
from .toolbox.files import locate

if TYPE_CHECKING:
    from ..config.origins import Origins

_DOMAINS = (*(surface.domain for surface in surfaces_of(Context) if hasattr(surface, "domain")), AUTH_METHODS, RPCS)
_POINTS = (*(point for surface in surfaces_of(Context) for point in surface.points.values()), EVENTS)
_APPLY_CONFIG = frozenset(each.id for each in (*configured.POST, *providers.POST, *sources.POST, mcp.configured))
"""The plugins whose edits are put down to the files that they read."""
_MAX_DEPTH = 32


@Plugin.define("plugscope.explain")
async def plugin(ctx: Context) -> None:
    await serve(ctx, "explain", _Explainer(ctx))


class _Explainer:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    async def record(self, domain: str, id: str) -> ExplainedRecord:
        domains = {each.name: each for each in _DOMAINS}
        if domain not in domains:
            raise NothingToExplain(f"There is no domain {domain!r}.{suggest(domain, [*domains])}")
        return await self.own_record(domains[domain], id)

    async def own_record(self, domain: Domain[Any, Any], id: str) -> ExplainedRecord:
        generation = await self._generation()
        table = generation[domain]
        changes = tuple(_changes(domain, id, table, config_in(generation)))
        if not changes:
            hint = suggest(id, [*table.records]) or " No plugin or file gives any."
            raise NothingToExplain(f"There is no {domain.name} {id!r}.{hint}{await self._absentees()}")
        kept = "the whole domain keeps its last good value" if domain.guarded else "its last good edits stand"
        notes = tuple(f"The transform of {fault.member.id} is failing, so {kept}." for fault in table.faults)
        fields = _plain(table.records[id]) if id in table.records else None
        return ExplainedRecord(domain.name, id, fields, _names(table.default, id), changes, notes)

    async def hook(self, name: str) -> ExplainedHook:
        hooks = (await self._generation()).hooks
        names = [*dict.fromkeys(point.name for point in (*_POINTS, *hooks))]
        found = [name] if name in names else [each for each in names if each.endswith(f".{name}")]
        if len(found) > 1:
            raise NothingToExplain(f"{name!r} could be {' or '.join(found)}. Give the whole name.")
        if not found:
            raise NothingToExplain(f"No hook point is named {name!r}.{suggest(name, names)}")
        handlers = [handler for point, own in hooks.items() if point.name == found[0] for handler in own]
        return ExplainedHook(found[0], _sites(handlers))

    async def permission(
        self, action: str, resource: str, agent: str | None, session_id: str | None
    ) -> ExplainedPermission:
        origin = await self._origin(agent, session_id)
        generation, permissions = await self._generation(), self._ctx.service(Permissions)
        action, notes = _action(action, generation)
        accesses = self._accesses(action, resource, config_in(generation))
        judged = dict([pair for access in accesses for pair in await permissions.judge(access, origin)])
        effects = ["allow" if approved else decision.effect for decision, approved in judged.items()]
        effect: Any = max(effects, key=STRICTNESS.__getitem__, default="allow")
        hooks = () if effect == "deny" else _sites(generation.hooks.get(EVALUATE, ()))
        notes += [f"The required plugin {id} is not serving, so every call is blocked." for id in generation.missing]
        approved = tuple(decision for decision in judged if judged[decision])
        return ExplainedPermission(effect, origin.agent, tuple(judged), approved, hooks, tuple(notes))

    async def _origin(self, agent: str | None, session_id: str | None) -> Origin:
        origin = Origin()
        if session_id is not None:
            if (session := await self._ctx.session.get(session_id)) is None:
                raise NothingToExplain(f"There is no session {session_id!r}. `plugscope list sessions` shows them.")
            origin = origin_in(session, session.agent, None)
        agents = (await self._generation())[AGENTS]
        agent = agent or origin.agent or agents.default
        if agent is not None and agent not in agents.records:
            raise NothingToExplain(f"There is no agent {agent!r}.{suggest(agent, [*agents.records])}")
        return attrs.evolve(origin, agent=agent)

    def _accesses(self, action: str, resource: str, config: Config) -> Sequence[Access]:
        """What the built-in tool for this action would ask for."""
        here = self._ctx.location
        if action in ("read", "edit", EXTERNAL):
            return [Access(action, locate(here, resource))]
        if action == "shell" and resource != "*":
            from .toolbox.shell import MAX_COMMAND_CHARACTERS
            from .toolbox.shell.accesses import accesses

            if len(resource) > MAX_COMMAND_CHARACTERS or "\0" in resource:
                raise NothingToExplain(f"A command has no NUL, and at most {MAX_COMMAND_CHARACTERS:,} characters.")
            return accesses(resource, here.directory, config.shell or "sh")
        return [Access(action, resource)]

    async def _generation(self) -> Generation:
        """The one that this operation has leased: in a plugin's setup, the one being built."""
        with await self._ctx.service(Registry).lease() as lease:
            return lease.generation

    async def _absentees(self) -> str:
        absent = [f"{p.id} ({p.state.replace('_', ' ')})" for p in await self._ctx.plugin.list() if p.revision is None]
        return f" It may belong to a plugin that is not running: {', '.join(absent[:10])}." if absent else ""


def _sites(handlers: Sequence[Handler]) -> tuple[HookSite, ...]:
    return tuple(HookSite(handler.member.id, _source(handler)) for handler in handlers)


def _source(registration: Handler | Transform) -> str:
    file, line = registration.site
    return f"{file}:{line}"


def _names(default: str | None, id: str) -> bool:
    """A default model may carry a variant."""
    return default is not None and id in (default, default.partition("#")[0])


def _action(asked: str, generation: Generation) -> tuple[str, list[str]]:
    """The action that rules would see, with a note if it is another. The defaults allow any misspelt one."""
    by_tool = {id: tool.action or id for id, tool in generation[TOOLS].records.items()}
    known = [*dict.fromkeys((*by_tool.values(), "read", "edit", EXTERNAL))]
    if asked in known:
        return asked, []
    if action := by_tool.get(asked) or ACTIONS.get(asked):
        return action, [f"{asked} is judged as the action {action}."]
    return asked, [f"No tool has the action {asked!r}.{suggest(asked, known)}"]


def _changes(domain: Domain[Any, Any], id: str, table: Table, config: Config) -> Iterator[Change]:
    from ..config.origins import DEFAULT, REMOVED, Origins  # which no start should wait for

    values: dict[str, Any] | None = None
    for transform, all_edits in table.history:
        plugin, site = transform.member.id, (_source(transform),)
        edits = [edit for edit in all_edits if edit.id == id or (edit.verb == "set_default" and _names(edit.id, id))]
        origins = Origins(config, domain.name, id) if edits and plugin in _APPLY_CONFIG else None
        for edit, following in zip(edits, [*edits[1:], None], strict=False):
            if edit.verb == "set_default":
                yield Change("set_default", plugin, (origins and origins.of_field(DEFAULT)) or site, {})
            elif edit.verb == "remove":
                values = None
                if following is None or following.verb != "add":  # which would replace it anyway
                    yield Change("remove", plugin, (origins and origins.of_field(REMOVED)) or site, {})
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
    edit: Edit, given: list[str], changed: set[str], origins: Origins | None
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
