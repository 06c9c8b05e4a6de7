"""The seam through which `plugscope_runtime.testing` watches scopes. Outside a test it holds None."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any, Literal, Protocol


class Tracer(Protocol):
    def created(self, thing: Any) -> None:
        """A Scope or a Fiber has been made."""

    def attempting(self, kind: Literal["acquisition", "layer build"], what: object) -> None:
        """A getter is about to be called, a manager entered or a service built. What this raises is that step's error.

        `what` is the getter, the manager or the function that makes it, or the service's key.
        """

    def allows_eager(self) -> bool:
        """Whether a task that would start eagerly may. A sweep tries both ways."""

    def starting(self, start: Callable[[Any], object], work: Coroutine[Any, Any, None]) -> object:
        """Call `start` with `work`, or with what is to run in its place. The loop does not see an eager task start."""

    def registered(self, scope: Any, finalizer: Callable[..., Any]) -> Any:
        """A finalizer is being added to `scope`. The result takes its place."""

    def origin(self, thing: object) -> str | None:
        """The file and line that made a Scope or a Fiber, or that registered what `registered` returned."""


tracer: ContextVar[Tracer | None] = ContextVar("plugscope.tracer", default=None)
get_tracer = tracer.get
