"""Call: one tool call, as its tool sees it."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any, Never, Protocol

from plugscope.kernel import Lease
from plugscope_api import Origin, ToolCall, ToolError, ToolResult
from plugscope_api.lowlevel import Reporter, action
from plugscope_runtime import Effect


class CallPath(Reporter, Protocol):
    """What a Call asks of the path that it is on."""

    def run(self, tool: str, input: Any, origin: Origin, *, whole: bool) -> Awaitable[ToolResult[Any]]: ...
    def emit_progress(self, call: Call, message: str, metadata: dict[str, Any]) -> None: ...


class Call(ToolCall):
    """The ToolCall that a tool is given. Its `lease` is the innermost one that it holds."""

    __slots__ = ("_path", "cancelled", "depth", "id", "lease", "origin", "parent_id", "scope")

    def __init__(self, path: CallPath, id: str, origin: Origin, lease: Lease) -> None:
        parent: Call | None = lease.call
        self._path = path
        self.id = id
        self.origin = origin
        self.parent_id = None if parent is None else parent.id
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.cancelled = False
        self.lease = lease
        lease.call = self

    def progress(self, message: str = "", /, **metadata: Any) -> None:
        self._path.emit_progress(self, message, metadata)

    def tool(self, name: str, input: object = None) -> Effect[ToolResult[Any], ToolError, Never]:
        return action(self._path, (ToolError,), self._nested, name, input)

    async def _nested(self, name: str, input: object) -> ToolResult[Any]:
        if not self.lease.held:
            raise RuntimeError(f"the call {self.id} has ended, so it can make no nested calls")
        with self.lease.nested():  # the calling task may not be the call's own
            return await self._path.run(name, input, self.origin, whole=True)
