"""Host: a Kernel with the agent as its extension."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Literal, Never, Unpack, cast

from typing_extensions import TypeVar

from plugscope.kernel import CommonOptions, Kernel, known_options, open_kernel, require_layer
from plugscope_api import (
    Answer,
    Answers,
    Location,
    LocationRef,
    Plugin,
    Question,
    Reject,
)
from plugscope_runtime import Layer

from .extension import AGENT
from .sessions.heartbeat import Heartbeat
from .sessions.worker import Worker
from .settings import HostSettings

Out = TypeVar("Out", default=Never)
Given = TypeVar("Given")


class HostOptions(CommonOptions, total=False):
    """The options of `Host.open`."""

    ask: (
        Callable[[Question], Answer | Answers | Reject | Awaitable[Answer | Answers | Reject]] | Literal["queue"] | None
    )
    """Who answers when a permission rule says to ask: a plain or async function, or "queue".

    With "queue", a call waits until somebody calls `permission.reply`. By default nobody answers, so ask means deny.
    """
    user_config: bool
    """Whether to read the user's and the machine's config too, and OpenCode's variables. By default, no.

    The command line does read them.
    """
    project_config: bool
    """With False, no file in a Location's folders or above them is read: no config, plugins, skills or AGENTS.md."""
    recover: bool | Callable[[LocationRef], Awaitable[object]]
    """Whether to run, unasked, the turns that no worker has, in the Locations that it has opened. By default, yes.

    A function is also called with any other Location that has such a turn, and may open it.
    """


class Host(Kernel[Out]):
    """A Kernel for agents: its Locations read OpenCode's files, and have tools, permissions, models and sessions.

    ```python
    async with Host.open(plugins=[greeter]) as host:
        here = await host.location(".")
        session = await here.session.create()
        reply = await here.session.prompt(session.id, "Hello")
    ```
    """

    @staticmethod
    def open(  # type: ignore[override]  # its name is "plugscope"
        *, plugins: Iterable[Plugin[Never]] = (), **options: Unpack[HostOptions]
    ) -> AbstractAsyncContextManager[Host[Never], None]:
        """Open a Host for an `async with` block. The `plugins` run in every Location.

        Leaving the block refuses new work, gives running work `Timeouts.grace` to end, cancels the rest, and closes the
        plugins in reverse order and then the services.
        """
        return HostUsing[Never](None).open(plugins=plugins, **options)

    @staticmethod
    def using(services: Layer[Given, Any, Never]) -> HostUsing[Given]:  # type: ignore[override]
        """Give the application's own services to the plugins that it passes to `open` or `register`.

        ```python
        async with Host.using(database).open(plugins=[orders]) as host:
            ...
        ```

        The layer is built once, for all Locations.
        """
        return HostUsing(require_layer(services))

    async def location(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        workspace: str | None = None,
        name: str | None = None,
        config: Mapping[str, Any] | None = None,
        trust: bool | None = None,
    ) -> Location:
        """Start a Location, unless it is running, and return a handle on it.

        Without a `directory`, it has no files, and no file or shell tools. With a `name`, the store knows it by that
        and its `workspace`, wherever its directory is. A `config` is laid over the Host's. It, and `trust`, stay until
        another is given.

        Raises ConfigError or DuplicateId if it cannot open. A plugin that fails does not stop it: see `plugin.list()`.
        """
        here = await super().location(directory, workspace=workspace, name=name, config=config, trust=trust)
        return cast("Location", here)

    @property
    def draining(self) -> bool:
        """Whether it leaves queued and resumed turns to other workers. Set it to False to call off a `drain`."""
        worker: Worker = self._services[Worker]
        return worker.draining

    @draining.setter
    def draining(self, draining: bool) -> None:
        self._services[Worker].drained = draining

    async def drain(self) -> None:
        """Leave queued and resumed turns to other workers from now on, and return when no turn runs here."""
        self.draining = True
        await self._services[Heartbeat].idle()


class HostUsing(Generic[Given]):
    """What `Host.using` returns."""

    def __init__(self, services: Layer[Given, Any, Never] | None) -> None:
        self._services = services

    def open(
        self, *, plugins: Iterable[Plugin[Given]] = (), **options: Unpack[HostOptions]
    ) -> AbstractAsyncContextManager[Host[Given], None]:
        """As `Host.open`."""
        rest = known_options("Host.open", options, HostOptions)
        return open_kernel(Host, HostSettings, AGENT, self._services, plugins, rest)
