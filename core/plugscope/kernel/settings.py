"""What an embedder chose when it opened a Host."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import platformdirs
from attrs import field, frozen

from plugscope_api import SECRET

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
    store: Any = field(default=None, repr=SECRET)
    watch: bool = True
    timeouts: Timeouts = Timeouts()
    data: Path = field(factory=lambda: platformdirs.user_data_path("plugscope"), converter=Path)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.timeouts, Timeouts):
            raise TypeError("`timeouts` is a plugscope.Timeouts, as in `Timeouts(setup=5)`")
