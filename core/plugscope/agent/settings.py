"""What an embedder chose when it opened a Host."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal

from attrs import frozen

from plugscope.kernel import Settings, folder_name
from plugscope_api import LocationRef


@frozen(kw_only=True)
class HostSettings(Settings):
    """A Kernel's settings, and the agent's."""

    ask: Callable[[Any], Any] | Literal["queue"] | None = None
    user_config: bool = False
    project_config: bool = True
    recover: bool | Callable[[LocationRef], Awaitable[object]] = True

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if not (self.ask in (None, "queue") or callable(self.ask)):  # any other word would wait for ever, as a queue
            raise TypeError('`ask` is a function of a Question, or "queue". To allow calls, give rules in `config=`.')

    def tool_output(self, location: LocationRef) -> Path:
        """Where a Location's overlong tool results are kept whole. Each has its own, so tenants share nothing."""
        return self.data / "tool-output" / folder_name(location.place, location.workspace)[:16]
