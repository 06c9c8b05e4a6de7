"""The operations of `ctx.tool`."""

from __future__ import annotations

from typing import Any, Never

from attrs import evolve

from plugscope.kernel import Registry
from plugscope_api import AGENTS, TOOLS, Origin, Tool, ToolError, ToolOperations, ToolResult, implementation
from plugscope_runtime import Gen, Need, effect, layer, need

from ..grants import require_agent
from . import path
from .path import ToolPath

_NOBODY = Origin()


class _Operations:
    def __init__(self, registry: Registry, path: ToolPath) -> None:
        self._registry = registry
        self._path = path

    @implementation()
    async def offered(self, agent: str | None = None) -> list[Tool[Any, Any]]:
        generation = self._registry.current
        if agent is not None and agent not in generation[AGENTS].records:
            return []  # every call would be denied
        return [generation[TOOLS].records[spec.id] for spec in self._path.offered(generation, Origin(agent=agent))]

    @implementation(ToolError)
    async def call(
        self, tool: str, input: Any = None, *, agent: str | None = None, caller: Any = None
    ) -> ToolResult[Any]:
        """A call from an embedder or a plugin. One made during another call is on that call's behalf."""
        parent = self._registry.parent()
        if parent is None or parent.call is None:
            if agent is not None:
                require_agent(self._registry.current, agent)
            return await self._path.run(
                tool, input, _NOBODY if agent is caller is None else Origin(None, None, agent, caller)
            )
        origin: Origin = parent.call.origin
        if agent is not None or caller is not None:
            origin = evolve(origin, agent=agent or origin.agent, caller=origin.caller if caller is None else caller)
        return await self._path.run(tool, input, origin)


@effect
def _build() -> Gen[ToolOperations, Never, Need[Registry] | Need[ToolPath]]:
    return _Operations((yield from need(Registry)), (yield from need(ToolPath)))


live = path.live.then(layer(ToolOperations).build(_build()))
