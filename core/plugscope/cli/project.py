"""The options that say which project a command works on, and opening it."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Unpack

from attrs import frozen
from cyclopts import Parameter

from plugscope import Host, Location
from plugscope.agent.host import HostOptions

from .asking import terminal_asker
from .terminal import complain

_HELD_BACK_SHOWN = 3
TRUST_HINT = "To let what is held back take effect, run `plugscope trust`, or pass --trust."

Json = Annotated[bool, Parameter(name="--json", negative=(), help="Print JSON.")]


@Parameter(name="*")
@frozen(kw_only=True)
class Project:
    """The options that choose a project."""

    directory: Annotated[Path, Parameter(name=("-C", "--directory"), help="The project's directory.")] = Path()
    trust: Annotated[bool, Parameter(negative=(), help="Let its own files run code, this once.")] = False

    @asynccontextmanager
    async def host(self, **options: Unpack[HostOptions]) -> AsyncIterator[Host]:
        """Open a Host as the command line has it: with the user's config, and asking at the terminal."""
        defaults = HostOptions(trust=self.trust or None, user_config=True, watch=False, ask=terminal_asker())
        with redirect_stdout(sys.stderr):  # a plugin's print is no part of the result
            async with Host.open(**defaults | options) as host:
                yield host

    @asynccontextmanager
    async def open(self, **options: Unpack[HostOptions]) -> AsyncIterator[Location]:
        """Open the project, and say on stderr what failed or was held back."""
        async with self.host(**options) as host:
            here = await host.location(self.directory)
            await report(here)
            yield here


HERE = Project()


async def report(here: Location, *, held_back: bool = True) -> None:
    """Say on stderr what failed or was held back."""
    for status in await here.plugin.list():
        if status.failure is not None:
            complain(str(status.failure))
        elif status.state in ("degraded", "held_back"):
            complain(f"{status.id}: {status.state.replace('_', ' ')}: {status.reason}")
    problems = await here.plugin.problems()
    for problem in problems:
        if problem.error:
            complain(str(problem))
    if held := [problem for problem in problems if problem.held_back and held_back]:
        for problem in held[:_HELD_BACK_SHOWN]:
            complain(str(problem))
        if len(held) > _HELD_BACK_SHOWN:
            complain(f"and {len(held) - _HELD_BACK_SHOWN} more, which `plugscope status` lists")
        complain(TRUST_HINT)
