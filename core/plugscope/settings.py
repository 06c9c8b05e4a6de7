"""What an embedder chose when it opened a Host."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import platformdirs
from attrs import field, frozen

from plugscope_api import LocationRef

from .paths import folder_name

VERSION = "0.1.0"


@frozen(kw_only=True)
class Timeouts:
    """In seconds."""

    setup: float = 30
    """For importing a plugin, and again for its layer and setup."""
    cleanup: float = 10
    """For a plugin's tasks to end, and for each of its finalizers."""
    drain: float = 10
    """For running work to let go of an exclusive plugin."""
    grace: float = 5
    """For running work to end by itself when the Host closes."""
    idle: float = 900
    """Before an unused Location is evicted."""


@frozen(kw_only=True)
class Settings:
    store: Any = field(default=None, repr=False)
    ask: Callable[[Any], Any] | Literal["queue"] | None = None
    user_config: bool = False
    watch: bool = True
    timeouts: Timeouts = Timeouts()
    data: Path = field(factory=lambda: platformdirs.user_data_path("plugscope"), converter=Path)

    def __attrs_post_init__(self) -> None:
        if not (self.ask in (None, "queue") or callable(self.ask)):  # any other word would wait for ever, as a queue
            raise TypeError('`ask` is a function of a Question, or "queue". To allow calls, give rules in `config=`.')
        if not isinstance(self.timeouts, Timeouts):
            raise TypeError("`timeouts` is a plugscope.Timeouts, as in `Timeouts(setup=5)`")

    def tool_output(self, location: LocationRef) -> Path:
        """Where a Location's overlong tool results are kept whole. Each has its own, so tenants share nothing."""
        return self.data / "tool-output" / folder_name(str(location.directory), location.workspace)[:16]
