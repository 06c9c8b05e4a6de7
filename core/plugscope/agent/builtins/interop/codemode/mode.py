"""The `execute` tool, and the hook that shows it in place of the catalog's tools."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import ref

from plugscope.kernel import Generation, Registry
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

from ....tools import ToolPath

if TYPE_CHECKING:
    from .limits import Limits
from .catalog import Catalog

EXECUTE = "execute"
_CATALOGS_KEPT = 32  # for one set of tools: agents, sessions and hooks each offer their own share of it


class CodeMode:
    def __init__(self, ctx: Context, limits: Limits) -> None:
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
        )

    def add_execute(self, tools: ToolEditor) -> None:
        """A plugin that has a tool of this name keeps it, and then all tools are offered directly."""
        if tools.get(EXECUTE) is None and any(tool.codemode for tool in tools.list()):
            tools.add(self._tool)

    def swap(self, step: StepContext) -> None:
        generation = self._generation()
        if generation[TOOLS].records.get(EXECUTE) is not self._tool:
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
            generation = self._generation()
            catalog = self._catalog(generation, self._path.offered(generation, call.origin))
        return await Script(call, catalog, self._limits).run(input["code"])

    def _generation(self) -> Generation:
        lease = self._registry.parent()
        return self._registry.current if lease is None else lease.generation

    def _catalog(self, generation: Generation, offered: Sequence[ToolSpec]) -> Catalog:
        table, namespaces, offered = generation[TOOLS], generation[NAMESPACES], tuple(offered)
        known = table.derive((self, namespaces), _recent)
        for catalog in known:
            if catalog.offered is offered:
                return catalog
        for catalog in known:  # an earlier hook made a sequence of its own
            if catalog.offered == offered:
                return catalog
        from .catalog import Catalog

        known.appendleft(Catalog(offered, table.entries, namespaces.records, EXECUTE, int(self._limits.tokens)))
        return known[0]


def _recent() -> deque[Catalog]:
    return deque(maxlen=_CATALOGS_KEPT)
