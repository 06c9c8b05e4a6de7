"""The hook before a shell process starts."""

from __future__ import annotations

from pathlib import Path
from types import MappingProxyType
from typing import Literal, Never

from attrs import define, field

from plugscope_runtime import Effect

from ..hooks import Hook, HookPoint
from ..port import Registration
from ..secrets import SECRET
from ..surface import PluginSurface
from .tool import Origin

__all__ = ["BeforeShell", "PluginShell"]


@define
class BeforeShell:
    """The event of the `create.before` hook: a process that the `shell` tool is about to start.

    Permission has been given, and what a hook changes is not judged again.
    """

    command: str
    """The command line."""
    cwd: Path
    """The folder that it starts in."""
    shell: str
    """The program that runs it."""
    timeout: float
    """How many seconds it may take."""
    env: dict[str, str] = field(repr=SECRET)
    """Its whole environment."""
    origin: Origin


CREATE = HookPoint("shell.create.before", BeforeShell)


class PluginShell(PluginSurface):
    """`ctx.shell`: the hook on the `shell` tool's processes."""

    name = "shell"
    points = MappingProxyType({"create.before": CREATE})

    def hook(self, name: Literal["create.before"], hook: Hook[BeforeShell], /) -> Effect[Registration, Never, Never]:
        """Run `hook` before the `shell` tool starts a process."""
        return self._hook(name, hook)
