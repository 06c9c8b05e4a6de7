"""The `execute` tool, and the hook that shows it in place of the catalog's tools."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from math import inf
from typing import Any
from weakref import ref

from attrs import evolve

from plugscope.kernel import CONFIG, Generation, Registry
from plugscope_api import (
    NAMESPACES,
    TOOLS,
    Context,
    Origin,
    StepContext,
    Tool,
    ToolCall,
    ToolEditor,
    ToolResult,
    ToolSpec,
)
from plugscope_runtime.lowlevel import running_trio

from ....config import Config, config_in, config_of
from ....sessions import loop_around
from ....tools import ToolPath
from ..mcp.offers import safe_name
from .catalog import Catalog
from .limits import Limits

EXECUTE = "execute"
_CATALOGS_KEPT = 32  # for one set of tools: agents, sessions and hooks each offer their own share of it


class CodeMode:
    def __init__(self, ctx: Context, limits: Limits) -> None:
        self._ctx = ctx
        self._registry = ctx.service(Registry)
        self._path = ctx.service(ToolPath)
        self._limits = limits
        self._steps: dict[str | None, tuple[ref[Origin], Catalog]] = {}
        """What each step under way was shown, by its message id, for as long as its Origin lives."""
        code = {"type": "string", "maxLength": 200_000, "description": "The Python script."}
        self._tool: Tool[Any, Any] = Tool(
            name=EXECUTE,
            description="Run a Python script that calls other tools.",
            input={"type": "object", "properties": {"code": code}, "required": ["code"]},
            output={},
            execute=self._execute,
            codemode=False,
            timeout=inf,  # it has `seconds`
        )

    def add_execute(self, tools: ToolEditor) -> None:
        """A plugin that has a tool of this name keeps it, and then all tools are offered directly."""
        config = config_of(tools)
        if not config.uses_codemode or tools.get(EXECUTE) is not None:
            return
        if running_trio():
            self._ctx.log.warning("Code Mode needs asyncio, so tools are offered directly")
        elif joining := _joining(tools.list(), config):
            tools.add(evolve(self._tool, mutates=any(tool.mutates for tool in joining)))

    def swap(self, step: StepContext) -> None:
        generation = self._generation()
        if (execute := generation[TOOLS].records.get(EXECUTE)) is None or execute.execute is not self._tool.execute:
            return
        catalog = self._catalog(generation, step.tools)
        step.tools = catalog.shown
        step.unlisted = (*step.unlisted, *catalog.unlisted) if step.unlisted else catalog.unlisted
        steps, key = self._steps, step.message_id
        steps[key] = ref(step.origin, lambda _: steps.pop(key, None)), catalog

    async def _execute(self, input: dict[str, str], call: ToolCall) -> ToolResult[Any]:
        from .script import Script

        # A script reaches no tool that a hook took out of its step.
        if call.message_id and (step := self._steps.get(call.message_id)):
            catalog = step[1]
        else:
            generation, resumed = self._generation(), loop_around(call.session_id or "")
            offered, withheld = self._path.offered(generation, call.origin), {*resumed.withheld} if resumed else ()
            catalog = self._catalog(generation, [spec for spec in offered if spec.id not in withheld])
        return await Script(call, catalog, self._limits).run(input["code"])

    def _generation(self) -> Generation:
        lease = self._registry.parent()
        return self._registry.current if lease is None else lease.generation

    def _catalog(self, generation: Generation, offered: Sequence[ToolSpec]) -> Catalog:
        table, namespaces, offered = generation[TOOLS], generation[NAMESPACES], tuple(offered)
        known = table.derive((self, namespaces, generation[CONFIG]), _recent)
        for catalog in known:
            if catalog.offered is offered:
                return catalog
        for catalog in known:  # an earlier hook made a sequence of its own
            if catalog.offered == offered:
                return catalog
        entries = {tool.id: table.entries[tool.id] for tool in _joining(table.records.values(), config_in(generation))}
        known.appendleft(Catalog(offered, entries, namespaces.records, EXECUTE, int(self._limits.tokens)))
        return known[0]


def _joining(tools: Iterable[Tool[Any, Any]], config: Config) -> list[Tool[Any, Any]]:
    """The tools of the catalog. Where only some MCP servers say `"codemode": true`, it has only theirs."""
    servers = {safe_name(id) for id, server in config.mcp.servers.items() if server.codemode}
    return [tool for tool in tools if tool.codemode and (config.codemode or tool.namespace in servers)]


def _recent() -> deque[Catalog]:
    return deque(maxlen=_CATALOGS_KEPT)
