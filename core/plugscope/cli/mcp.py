"""The command `plugscope mcp`."""

import os
import signal
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, cast

import anyio

from .. import extras
from .project import HERE, Project


async def command(*, agent: str | None = None, project: Project = HERE) -> None:
    """Serve a project's tools to an MCP client over stdio, with its hooks and permissions in force.

    Parameters
    ----------
    agent
        Call them under this agent's permissions.
    """
    extras.require("mcp", extra="mcp")
    from mcp.server.stdio import stdio_server

    from .mcp_server import serve

    # Both streams are taken before any plugin is imported: from here on, descriptor 1 is stderr and 0 is empty.
    failure = None
    async with anyio.create_task_group() as tasks, stdio_server(cast("Any", _lines(_take_stdin()))) as streams:
        tasks.start_soon(_stop_on_sigterm, tasks.cancel_scope)
        try:
            await serve(project, agent, *streams)
        except Exception as error:  # or two task groups would wrap it
            failure = error
        tasks.cancel_scope.cancel()
    if failure is not None:
        raise failure


def _take_stdin() -> int:
    taken = os.dup(0)
    with open(os.devnull) as empty:
        os.dup2(empty.fileno(), 0)
    return taken


async def _lines(descriptor: int) -> AsyncIterator[bytes]:
    """The SDK's own reader cannot be cancelled, so we could not exit until the client hung up."""
    read = partial(anyio.to_thread.run_sync, os.fdopen(descriptor, "rb", closefd=False).readline)
    while line := await read(abandon_on_cancel=True):
        yield line


async def _stop_on_sigterm(scope: anyio.CancelScope) -> None:
    """It is how clients stop a server, and the plugins still have their cleanup to do."""
    with anyio.open_signal_receiver(signal.SIGTERM) as signals:
        await anext(signals)
        scope.cancel()
