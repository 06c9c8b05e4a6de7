import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import anyio
import structlog
from cyclopts import Parameter
from rich.console import Console
from rich.text import Text

from plugscope import Host, Location
from plugscope.kernel import scan
from plugscope_api import (
    ConfigChanged,
    ConfigError,
    DuplicateId,
    PluginDegraded,
    PluginFailure,
    PluginSettled,
    PluginStatus,
    Waiting,
)
from plugscope_runtime import Alive

from ..agent.config import load_config
from ..agent.settings import HostSettings
from ..kernel import Seen, find_location
from .project import HERE, Project
from .status import summary
from .terminal import SETBACKS, harmless
from .traces import FRAME, trimmed

_LOOK_SECONDS = 0.25
_LEVELS = {"debug": "dim", "info": "", "warning": "yellow"}


async def command(
    *, everything: Annotated[bool, Parameter(name="--all", negative=())] = False, project: Project = HERE
) -> None:
    """Watch a project, and show each round's outcomes, tracebacks, logs and scopes. Ctrl-C ends it.

    Parameters
    ----------
    everything
        Show the internal plugins, the whole scope tree and the host's own traceback frames too.
    """
    screen = _Screen(find_location(project.directory, None).directory, everything)
    structlog.configure(processors=[structlog.processors.format_exc_info, screen.log])
    screen.say(f"Watching {screen.directory}. Ctrl-C ends it.", "bold")
    async with project.host(watch=True) as host:
        here = await _opened(host, project, screen)
        async with await here.event.subscribe((PluginSettled, PluginDegraded, ConfigChanged)) as events:
            while True:
                await host.settled()
                screen.round(await here.plugin.list(), [str(each) for each in await here.plugin.problems()], host)
                # Undoing a broken edit changes nothing that serves, so no event tells of it.
                with anyio.move_on_after(_LOOK_SECONDS):
                    if isinstance(await anext(events), ConfigChanged):
                        screen.say("config changed", "cyan")


async def _opened(host: Host, project: Project, screen: "_Screen") -> Location:
    """A Location does not open on broken files, and only an open one is watched."""
    while True:
        seen = Seen()
        with suppress(ConfigError):
            ref = find_location(project.directory, None)
            scan(load_config(ref, HostSettings(user_config=True), (), project.trust or None, seen), seen)
        try:
            return await host.location(project.directory)
        except (ConfigError, DuplicateId) as error:
            screen.say(f"{error}\nNothing runs until this is mended.", "red")
        while not seen.changed():
            await anyio.sleep(_LOOK_SECONDS)


class _Screen:
    """Says what differs from the last time that it looked."""

    def __init__(self, directory: Path, everything: bool) -> None:
        self.directory = directory
        self._everything = everything
        self._console = Console(file=sys.__stdout__, soft_wrap=True)
        self._plugins: Mapping[str, PluginStatus] | None = None
        self._problems: list[str] = []
        self._rejection: str | None = None
        self._tree_seen: list[str] = []
        self._tree_shown: list[str] = []

    def say(self, text: str, style: str = "") -> None:
        """The first line has the time and the style, and the rest stand under it."""
        first, *rest = harmless(text.replace(f"{self.directory}/", "")).rstrip().split("\n")
        under = "".join(f"\n{'':9}{line}" for line in rest)
        self._console.print(Text.assemble((time.strftime("%H:%M:%S "), "dim"), (first, style), under))

    def log(self, logger: object, level: str, entry: Any) -> Any:
        """The last of structlog's processors."""
        event, plugin, trace = entry.pop("event", ""), entry.pop("plugin", "plugscope"), entry.pop("exception", "")
        entry.pop("location", None)
        quiet = plugin.partition(".")[0] == "plugscope" and level in ("debug", "info") and not self._everything
        if event == "round rejected":
            # It may be mended before the next look. A defect is no problem of the files, and is never said to be.
            self._problems = [problem for problem in self._problems if problem != self._rejection]
            self._rejection = entry["reason"]
            self._problems += [] if FRAME.search(entry["reason"]) else [entry["reason"]]
            self.say(f"{entry['reason']}\nThe round is rejected, so what was serving still is.", "red")
        elif event not in SETBACKS and not quiet:
            fields = "".join(f" {name}={value!r}" for name, value in entry.items())
            self.say(f"{plugin} [{level}] {event}{fields}\n{self._trimmed(str(trace))}", _LEVELS.get(level, "red"))
        raise structlog.DropEvent

    def round(self, statuses: Sequence[PluginStatus], problems: list[str], host: Host) -> None:
        first, before = self._plugins is None, self._plugins or {}
        now = self._plugins = {status.id: status for status in statuses}
        news = [
            *((f"{id}: {'stopped' if before[id].revision else 'gone'}", "cyan") for id in before if id not in now),
            *(said for status in now.values() for said in self._news(before.get(status.id), status)),
        ]
        if first and all(status.origin == "internal" for status in statuses):
            self.say("There are no plugins yet. Write one in .plugscope/plugins/, or see `plugscope new`.")
        for text, style in news:
            self.say(text, style)
        self._show_problems(problems)
        ids = {id for id, status in now.items() if status.origin != "internal"}
        self._show_scopes([host.snapshot()] if self._everything else [*_named(host.snapshot(), ids)], bool(news))

    def _show_problems(self, problems: list[str]) -> None:
        known, self._problems = self._problems, problems
        new = [problem for problem in problems if problem not in known]
        for problem in new:
            self.say(problem, "yellow")
        for problem in () if new else known:  # beside a new one, it may only have moved to another line
            if problem not in problems:
                self.say(f"mended: {problem}", "green")

    def _show_scopes(self, scopes: Sequence[Alive], at_once: bool) -> None:
        """Between rounds a tree must last from one look to the next, or every brief task would print it."""
        tree = [*_branches(scopes)]
        if tree != self._tree_shown and (at_once or tree == self._tree_seen):
            self._tree_shown = tree
            if tree:
                self.say("\n".join(["alive:", *tree]), "dim")
        self._tree_seen = tree

    def _news(self, old: PluginStatus | None, new: PluginStatus) -> Iterator[tuple[str, str]]:
        if new.failure is not None:
            if old is None or old.failure is not new.failure:
                yield self._failure(new.failure)
        elif new.state != "active":
            if old is None or (old.state, old.reason) != (new.state, new.reason):
                yield f"{new.id}: {new.state.replace('_', ' ')}: {new.reason}", "yellow"
        elif old is None or old.revision != new.revision:
            if old is not None or new.origin != "internal" or self._everything:
                verb = f"replaced revision {old.revision} with" if old and old.revision else "started revision"
                yield f"{new.id}: {verb} {new.revision}\n  {summary(new)}", "green"
        elif old.failure is not None or old.state != "active":
            yield f"{new.id}: mended, and revision {new.revision} is still serving", "green"

    def _failure(self, failure: PluginFailure) -> tuple[str, str]:
        """Of a family that is rolled back, only the culprit is red, and has the traceback."""
        if isinstance(failure, Waiting) or failure.culprit != failure.id:
            return str(failure), "yellow"
        trace = self._trimmed(failure.traceback)
        return f"{failure}\n{trace if FRAME.search(trace) else ''}", "red"

    def _trimmed(self, trace: str) -> str:
        return trace if self._everything else trimmed(trace)


def _named(tree: Alive, ids: set[str]) -> Iterator[Alive]:
    for child in tree.children:
        if tree.name == "versions" and child.name in ids:
            yield child
        else:
            yield from _named(child, ids)


def _branches(nodes: Sequence[Alive]) -> Iterator[str]:
    for number, node in enumerate(nodes, 1):
        fork, trunk = ("└─ ", "   ") if number == len(nodes) else ("├─ ", "│  ")
        yield f"{fork}{node.kind} {node.name.rpartition('<locals>.')[2]}"
        yield from (trunk + line for line in _branches(node.children))
