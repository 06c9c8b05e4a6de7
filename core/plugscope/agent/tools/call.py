"""Call: one tool call, as its tool sees it."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Never, Protocol

from plugscope.kernel import Lease
from plugscope_api import Access, BeforeTool, Denied, Origin, ToolError, ToolResult
from plugscope_api.lowlevel import Reporter
from plugscope_api.lowlevel import action as as_action
from plugscope_runtime import Effect

from ..activities import ToolActivity
from ..grants import GRANTS
from ..permission import JudgedCall, as_accesses, stored_call


class CallPath(Reporter, Protocol):
    """What a Call asks of the path that it is on."""

    def run(self, tool: str, input: Any, origin: Origin, *, whole: bool) -> Awaitable[ToolResult[Any]]: ...
    def require(self, call: Call, accesses: Sequence[Access]) -> Awaitable[None]: ...
    def emit_progress(self, call: Call, message: str, metadata: dict[str, Any]) -> None: ...


class Call(JudgedCall):
    """The ToolCall that a tool is given. Its `lease` is the innermost one that it holds."""

    __slots__ = ("_bounds", "_path", "activity", "cancelled", "depth", "id", "lease", "origin", "parent_id", "scope")
    activity: ToolActivity

    def __init__(self, path: CallPath, id: str, tool: str, input: Any, origin: Origin, lease: Lease) -> None:
        parent: Call | None = lease.call
        self._path = path
        self._bounds = GRANTS.get(), stored_call.get()
        self.id = id
        self.origin = origin
        self.parent_id = None if parent is None else parent.id
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.event = BeforeTool(tool, input, id, self.parent_id, origin)
        self.answers = ()
        self.cancelled = False
        self.lease = lease
        lease.call = self

    def progress(self, message: str = "", /, **metadata: Any) -> None:
        self._path.emit_progress(self, message, metadata)

    def tool(self, name: str, input: object = None) -> Effect[ToolResult[Any], ToolError, Never]:
        return as_action(self._path, (ToolError,), self._nested, name, input)

    def require(self, action: str, /, *resources: str | Path | Access) -> Effect[None, Denied, Never]:
        return as_action(self._path, (Denied,), self._require, as_accesses(action, resources))

    async def _nested(self, name: str, input: object) -> ToolResult[Any]:
        with self._within():
            return await self._path.run(name, input, self.origin, whole=True)

    async def _require(self, accesses: Sequence[Access]) -> None:
        with self._within():
            await self._path.require(self, accesses)

    def _within(self) -> ExitStack[None]:
        """The calling task may not be the call's own, and is bound all the same by its grants and its turn's claim."""
        if not self.lease.held:
            raise RuntimeError(f"the call {self.id} has ended, so it can make no nested calls, and ask for nothing")
        block: ExitStack[None] = ExitStack()
        grants, stored = self._bounds
        block.callback(GRANTS.reset, GRANTS.set(grants))
        block.callback(stored_call.reset, stored_call.set(stored))
        block.enter_context(self.lease.nested())
        return block
