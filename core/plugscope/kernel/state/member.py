"""Member: one running version of a plugin, and what it has registered."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from attrs import define

from plugscope.log import logger
from plugscope_api import Domain, HookPoint, LocationRef, PluginDefect
from plugscope_api.domain import Edit
from plugscope_runtime import Environment, Scope
from plugscope_runtime.lowlevel import ambient, awaitable, is_being_cancelled, is_interruption, is_pending, set_ambient

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

Site = tuple[str, int]


@define(eq=False)
class Transform:
    member: Member
    fn: Callable[[Any], Any]
    site: Site
    edits: Sequence[Edit] = ()
    """What it did the last time that it ran to its end and was published."""


@define(eq=False)
class Handler:
    member: Member
    fn: Callable[[Any], Any]
    site: Site


class Member:
    def __init__(self, id: str, revision: int, location: LocationRef, scope: Scope) -> None:
        self.id = id
        self.revision = revision
        self.location = location
        self.scope = scope
        self.environment = Environment({}, scope)
        self.state: Literal["starting", "serving", "retired", "closing", "closed"] = "starting"
        self.transforms: dict[Domain[Any, Any], list[Transform]] = {}
        self.hooks: dict[HookPoint[Any], list[Handler]] = {}

    @cached_property
    def log(self) -> FilteringBoundLogger:
        return logger(plugin=self.id, location=str(self.location))

    async def invoke(self, fn: Callable[..., Any], *args: Any, scope: Scope | None = None) -> Any:
        """Call back into the plugin, with its services and Scope in place of the caller's."""
        token = set_ambient(self.environment if scope is None else Environment(self.environment.services, scope))
        try:
            result = fn(*args)
            return await awaitable(result) if is_pending(result) else result
        except (SystemExit, asyncio.CancelledError) as error:
            self.refuse_stray(error)
            raise
        finally:
            ambient.reset(token)

    def refuse_stray(self, error: BaseException) -> None:
        """Turn what would stop the host, or pass for a cancellation, into a defect of this plugin."""
        if isinstance(error, SystemExit | asyncio.CancelledError) and not (
            is_interruption(error) and is_being_cancelled()
        ):
            raise PluginDefect(f"{self.id} raised {error!r}") from error

    def __repr__(self) -> str:
        return f"<{self.id} revision {self.revision}: {self.state}>"
