"""Port: the one seam between this package and the kernel that runs it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Never, Protocol

from plugscope_runtime import Effect, Scope

from .action import Line, NeverRan
from .domain import Domain
from .hooks import HookPoint
from .operation import Operation

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

__all__ = ["Registration"]

View = Literal["plugin", "project", "location"]
"""Which Locations share a plugin's stored values: all of them, those of one project, or one alone."""
Callback = Callable[[Any], Any]


class Registration(Protocol):
    """A hook, transform, subscription or background task that a plugin has added. It ends with its plugin."""

    def dispose(self) -> Effect[None, Never, Never]:
        """End the registration now, rather than with its plugin. A second call does nothing."""
        ...


class Table(Protocol):
    """One domain's records by id, and the id of the default."""

    @property
    def records(self) -> Mapping[str, Any]:
        """In the order in which they were added."""

    @property
    def default(self) -> str | None:
        """The id that was last given to `set_default`."""


class Reporter(Protocol):
    """Where an action that never ran is logged."""

    def report(self, dropped: NeverRan) -> None:
        """Log it."""


class Port(Reporter, Protocol):
    """What an embedder's Location handle asks of the kernel."""

    def perform(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]: ...
    def read(self, domain: Domain[Any, Any]) -> Awaitable[Table]: ...
    def use(self, domain: Domain[Any, Any], id: str, fn: Callback) -> Awaitable[Any]: ...
    def fire(self, point: HookPoint[Any, Any], event: Any) -> Awaitable[Any]: ...
    def emit(self, event: Any) -> Awaitable[None]: ...
    def stream(self, kind: Any, line: Line) -> Awaitable[Any]: ...


class PluginPort(Port, Protocol):
    """What a plugin's Context asks of the kernel besides."""

    @property
    def scope(self) -> Scope: ...
    @property
    def log(self) -> FilteringBoundLogger: ...
    def service(self, key: Any) -> Any: ...
    def storage(self, view: View) -> object: ...
    def keep_alive(self) -> AbstractContextManager[None]: ...
    async def reload(self, domain: Domain[Any, Any]) -> None: ...
    async def transform(self, domain: Domain[Any, Any], fn: Callback, line: Line) -> Registration: ...
    async def hook(self, point: HookPoint[Any, Any], fn: Callback, line: Line) -> Registration: ...
    async def subscribe(self, kind: Any, handler: Callback, on_gap: Callback | None, line: Line) -> Registration: ...
    async def background(self, fn: Callable[[], object]) -> Registration: ...
