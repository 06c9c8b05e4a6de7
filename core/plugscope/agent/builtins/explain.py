"""The agent's part of `explain`: which rule decides, and which config file is behind a record's field."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from plugscope.kernel import FieldSources, Generation, Registry, hook_sites
from plugscope_api import (
    AGENTS,
    TOOLS,
    Access,
    Context,
    ExplainedPermission,
    ExplainPermission,
    NothingToExplain,
    Origin,
    Plugin,
    implementation,
)
from plugscope_api.agent.permission import EVALUATE
from plugscope_api.lowlevel import suggest
from plugscope_runtime import layer

from ..config import Config, config_in
from ..config.normalising import ACTIONS
from ..permission import Permissions
from ..permission.paths import EXTERNAL
from ..permission.rulebook import STRICTNESS
from ..sessions import origin_in
from .toolbox.files import locate

_APPLY_CONFIG = "plugscope.config."
"""How the ids start of the plugins whose edits are put down to the files that they read."""


class _Explainer:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    @implementation(NothingToExplain)
    async def permission(
        self, action: str, resource: str = "*", *, agent: str | None = None, session_id: str | None = None
    ) -> ExplainedPermission:
        origin = await self._origin(agent, session_id)
        generation, permissions = await self._generation(), self._ctx.service(Permissions)
        action, notes = _action(action, generation)
        accesses = self._accesses(action, resource, config_in(generation))
        judged = dict([pair for access in accesses for pair in await permissions.judge(access, origin)])
        effects = ["allow" if approved else decision.effect for decision, approved in judged.items()]
        effect: Any = max(effects, key=STRICTNESS.__getitem__, default="allow")
        hooks = () if effect == "deny" else hook_sites(generation.hooks.get(EVALUATE, ()))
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


def _action(asked: str, generation: Generation) -> tuple[str, list[str]]:
    """The action that rules would see, with a note if it is another. The defaults allow any misspelt one."""
    by_tool = {id: tool.action or id for id, tool in generation[TOOLS].records.items()}
    known = [*dict.fromkeys((*by_tool.values(), "read", "edit", EXTERNAL))]
    if asked in known:
        return asked, []
    if action := by_tool.get(asked) or ACTIONS.get(asked):
        return action, [f"{asked} is judged as the action {action}."]
    return asked, [f"No tool has the action {asked!r}.{suggest(asked, known)}"]


def field_sources(config: Config, plugin: str, domain: str, id: str) -> FieldSources | None:
    """See `Extension.field_sources`."""
    from ..config.origins import Origins  # which no start should wait for

    return Origins(config, domain, id) if plugin.startswith(_APPLY_CONFIG) else None


@Plugin.define("plugscope.explain.permission", provides=lambda ctx: layer(ExplainPermission).value(_Explainer(ctx)))
async def plugin(ctx: Context) -> None:
    """Provides `ctx.explain.permission`."""
