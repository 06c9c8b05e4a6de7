"""The options that say which project a command works on, and opening it."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Unpack

from attrs import frozen
from cyclopts import Parameter

from plugscope import Host, Location
from plugscope.agent.host import HostOptions
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import Opened

from .asking import terminal_asker
from .signals import waking_on_signals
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

    def host(self, **options: Unpack[HostOptions]) -> Opened[Host]:
        """Open a Host as the command line has it: with the user's config, and asking at the terminal."""
        scope = Scope("command")
        return Opened(scope, lambda: self._enter(scope, options))

    def open(self, **options: Unpack[HostOptions]) -> Opened[Location]:
        """Open the project, and say on stderr what failed or was held back."""
        scope = Scope("command")

        async def start() -> Location:
            here = await (await self._enter(scope, options)).location(self.directory)
            await report(here)
            return here

        return Opened(scope, start)

    async def _enter(self, scope: Scope, options: HostOptions) -> Host:
        defaults = HostOptions(trust=self.trust or None, user_config=True, watch=False, ask=terminal_asker())
        defaults["recover"] = False  # only a server runs turns that it was not asked for
        await scope.enter(waking_on_signals())
        await scope.enter(redirect_stdout(sys.stderr))  # a plugin's print is no part of the result
        return await scope.enter(Host.open(**defaults | options))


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
