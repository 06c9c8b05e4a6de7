"""Config has two turns at a domain. Its records go in before the users' plugins, so that those can edit or remove them.
What it overrides and forbids is applied after them, here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from attrs import frozen

from plugscope_api import (
    AGENTS,
    COMMANDS,
    INTEGRATIONS,
    MCP_SERVERS,
    MODELS,
    PROVIDERS,
    REFERENCES,
    SEARCH_BACKENDS,
    SKILLS,
    BaseEditor,
    Context,
    Domain,
    Plugin,
)

from ..config import Config, config_of
from ..config.policies import LAST_WORD, Action
from ..config.records import DEFAULT_AGENT

Transform = Callable[[Any], None]
_POLICIES: dict[Domain[Any, Any], tuple[Action, ...]] = {
    AGENTS: (),
    COMMANDS: (),
    PROVIDERS: (),
    MODELS: (),
    REFERENCES: (),
    SKILLS: ("skill.use",),
    MCP_SERVERS: ("mcp.use",),
    SEARCH_BACKENDS: ("websearch.use", "integration.use"),
    INTEGRATIONS: ("integration.connect", "integration.use"),
}
"""The domains in which config has the last word, and the policies that remove their records."""


@frozen
class _Override:
    id: str
    """The name of a domain."""
    transform: Transform


_OVERRIDES: Domain[_Override] = Domain("config.override", _Override)


async def transform_twice(ctx: Context, domain: Domain[Any, Any], first: Transform, last: Transform) -> None:
    """Register a transform at the plugin's own rank, and one that runs after all others. Both end with the plugin."""
    await ctx.domain(domain).transform(first)
    await ctx.domain(_OVERRIDES).transform(lambda overrides: overrides.add(_Override(domain.name, last)))


async def define(ctx: Context, domain: Domain[Any, Any], records: Callable[[Config], Iterable[Any]]) -> None:
    """Add config's records, which are `configured`, and put them back where a plugin adds its own in their place."""

    def add(editor: BaseEditor[Any]) -> None:
        for record in records(config_of(editor)):
            editor.add(record)

    await transform_twice(ctx, domain, add, lambda editor: restore(editor, records(config_of(editor))))


def restore(editor: BaseEditor[Any], records: Iterable[Any]) -> None:
    """Put back each of config's records whose id a plugin has given to one of its own."""
    for record in records:
        if (current := editor.get(record.id)) is not None and not current.configured:
            editor.add(record)


def _last_word(domain: Domain[Any, Any], editor: BaseEditor[Any]) -> None:
    if override := editor.read(_OVERRIDES).get(domain.name):
        override.transform(editor)
    config = config_of(editor)
    for record in editor.list() if config.policies else ():
        if any(config.forbids(action, record.id) for action in _POLICIES[domain]):
            editor.remove(record.id)
    # Any other default that is missing was somebody's choice, and no agent with other rules stands in for it.
    if domain is AGENTS and editor.default() in (None, DEFAULT_AGENT) and editor.get(DEFAULT_AGENT) is None:
        primary = next((agent for agent in editor.list() if agent.mode != "subagent" and not agent.hidden), None)
        if primary is not None and config.default_agent is None:
            editor.set_default(primary.id)


@Plugin.define(LAST_WORD)
async def plugin(ctx: Context) -> None:
    """Gives config the last word."""
    for domain in _POLICIES:
        await ctx.domain(domain).transform(partial(_last_word, domain))
