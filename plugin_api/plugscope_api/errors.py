"""Errors that belong to no one domain."""

from __future__ import annotations

from attrs import frozen

__all__ = [
    "ConfigError", "ContextClosed", "DuplicateId", "HostClosed", "NotReady", "PluginDefect", "Problem", "Refusal",
    "ServiceConflict", "Unavailable",
]  # fmt: skip


class Refusal(Exception):
    """The base of an error that means "no" and is no bug, such as `ToolError`.

    A hook may raise one only if its HookPoint lists it in `errors`. From any other hook it becomes a `PluginDefect`, so
    that the caller does not take it for its own operation's answer.
    """


class NotReady(RuntimeError):
    """Setup or cleanup asked for something that needs its plugin to be serving."""


class ContextClosed(RuntimeError):
    """A plugin used its `ctx` after it had stopped."""


class PluginDefect(RuntimeError):
    """Plugin code raised what it may not, such as `SystemExit`. The original is the `__cause__`."""


class HostClosed(RuntimeError):
    """The Kernel or Host is closing or has closed."""


class Unavailable(RuntimeError):
    """A plugin that this work needs is not serving: the one that provides the operation, or a `required` one."""


class ServiceConflict(Exception):
    """Two plugins provide one service, or some use each other's in a circle. The message names them and the keys."""


@frozen
class Problem:
    """Something in a Location's files that its user should hear of. `plugin.problems()` lists them."""

    message: str
    """What is wrong, or what was ignored."""
    file: str | None = None
    """The file that it is in, if any."""
    line: int | None = None
    """The line in that file, if it is known."""
    column: int | None = None
    """The column in that line, if it is known."""
    error: bool = False
    """Whether it is a mistake, which makes `plugscope status` fail, and not just a notice."""
    held_back: bool = False
    """Whether it is about something that will take effect once the project is trusted."""

    def __str__(self) -> str:
        where = ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)
        return f"{where}: {self.message}" if where else self.message


class ConfigError(Exception):
    """A config file cannot be read. A Location does not open on it; an open one keeps what it had."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem


class DuplicateId(Exception):
    """Two sources define one plugin id, so none of the changes that came with them is applied."""

    def __init__(self, id: str, first: str, second: str) -> None:
        super().__init__(id, first, second)
        self.id = id
        self.sources = (first, second)
        """Where the two are defined."""

    def __str__(self) -> str:
        first, second = self.sources
        return f"{first} and {second} both define the plugin {self.id!r}. Remove one, or give it another id."
