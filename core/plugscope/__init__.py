"""The plugin kernel, and the host for agents that is built on it. From the top down, and imports point down only:

    cli, server, testing    front ends
    agent                   Host: a Kernel with tools, permissions, models and sessions
    kernel                  Kernel: plugins, their generations, hooks, events, storage and services
    store                   SQLite and PostgreSQL

Plugins import `plugscope_api`, not this. The agent is loaded on first use, so a Kernel never pays for it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .kernel import VERSION as __version__
from .kernel import Extension, Kernel, Timeouts

__all__ = ["Extension", "Host", "Kernel", "Location", "Timeouts", "__version__"]

if TYPE_CHECKING:
    from plugscope_api import Location

    from .agent.host import Host
else:

    def __getattr__(name: str) -> object:
        if name not in ("Host", "Location"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(".agent.host", __name__), name)
