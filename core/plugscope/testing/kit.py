"""Kit: a real Host on a temporary project, which fails if anything outlives it."""

import json
import os
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent
from typing import Any, TypedDict, Unpack

from attrs import define, evolve, field

from plugscope import Host, Location, Timeouts
from plugscope_api import Context, Plugin, PluginClosed, PluginDegraded, Reply
from plugscope_api.domain import suggest
from plugscope_runtime import Layer
from plugscope_runtime.testing import Recorder
from plugscope_runtime.testing.verdict import Verdict

from ..log import trace
from .clock import advance
from .findings import PLUMBING
from .hooks import event_for, point_named
from .scripted import Approver, ScriptedModel

Source = Plugin[Any] | str | os.PathLike[str]
Crashes = list[tuple[str, BaseException]]


class KitOptions(TypedDict, total=False):
    files: Mapping[str, object]
    """Written into the project before it opens, as by `Kit.write`."""
    config: Mapping[str, Any]
    services: Layer[Any, Any, Any] | None
    """The embedder's layer, as in `Host.using`."""
    timeouts: Timeouts
    tolerate: Collection[str]
    """A leak whose line contains one of these is no fault, as for a library's one global thread."""


@define
class Kit:
    """`here` is the project's Location. `crashes` fails the test unless it is empty at the end."""

    host: Host[Any]
    here: Location
    directory: Path
    model: ScriptedModel = field(repr=False)
    approver: Approver = field(repr=False)
    crashes: Crashes
    """Each plugin id and error that the Host would only log: from a task, a replayed transform or a cleanup."""
    recorder: Recorder = field(repr=False)
    """All that the test and its plugins have started."""

    advance = staticmethod(advance)

    @staticmethod
    @asynccontextmanager
    async def open(*plugins: Source, **options: Unpack[KitOptions]) -> AsyncIterator["Kit"]:
        """Open a Host with these plugins: each a Plugin, a Path to a file or folder, or an installed name.

        Raises AssertionError on entering if a plugin does not start, and on leaving if one crashed or leaked.
        """
        async with watched(*plugins, **options) as (kit, leaks):
            for status in await kit.here.plugin.list():
                if status.failure is not None:
                    raise AssertionError(str(status.failure)) from status.failure.cause
            yield kit
        faults = [f"{id} crashed:\n{trace(error).rstrip()}" for id, error in kit.crashes]
        if faults := [*faults, *leaks]:
            raise AssertionError("\n  ".join(["The test did not end cleanly:", *faults]))

    def write(self, path: str, content: object) -> Path:
        """Write bytes, dedented text or JSON data to a file in the project. The Host sees it on `plugin.refresh()`."""
        return _write(self.directory, path, content)

    async def fire(self, hook: str, /, **fields: Any) -> Any:
        """Run the hooks of one built-in point, such as "tool.execute.before", and return the event as they left it.

        Fields that are not given get empty or usual values. A hook's refusal or defect is raised.
        """
        point = point_named(hook)
        return await self.here.fire(point, event_for(point, fields, self.directory))

    async def prompt(self, text: str, *, agent: str | None = None, caller: Any = None) -> Reply:
        """Run one turn in a new session."""
        session = await self.here.session.create(agent=agent)
        return await self.here.session.prompt(session.id, text, caller=caller)


@asynccontextmanager
async def watched(
    *plugins: Source, code: Collection[Path] = (), **options: Unpack[KitOptions]
) -> AsyncIterator[tuple[Kit, list[str]]]:
    """A Kit that raises nothing, and a list that has a line for each leak after the block."""
    if unknown := options.keys() - KitOptions.__optional_keys__:
        name = min(unknown)
        raise TypeError(f"a Kit has no option {name!r}.{suggest(name, sorted(KitOptions.__optional_keys__))}")
    defined = [each for each in plugins if isinstance(each, Plugin)]
    named = [
        each if isinstance(each, str) else Path(each).resolve() for each in plugins if not isinstance(each, Plugin)
    ]
    config = dict(options.get("config", {}))
    if named:
        config["plugins"] = [*map(str, named), *config.get("plugins", ())]
    services = options.get("services")

    with TemporaryDirectory(prefix="plugscope-") as name:
        scratch = Path(name).resolve()
        (project := scratch / "project").mkdir()
        for path, content in options.get("files", {}).items():
            _write(project, path, content)
        unloads = [project, *code, *(each for each in named if isinstance(each, Path))]
        crashes: Crashes = []
        leaks: list[str] = []
        model, approver = ScriptedModel(scratch), Approver()
        opening = (Host.open if services is None else Host.using(services).open)(
            plugins=[_listener(crashes), model.plugin, *defined],
            store=":memory:",
            data=scratch / "data",
            trust=True,
            watch=False,
            config=config,
            ask=approver,
            timeouts=options.get("timeouts", Timeouts()),
        )
        with Recorder(ignore=PLUMBING, unloads=unloads) as recorder:
            recorder.holders.append(scratch)
            try:
                async with opening as host:
                    here = await host.location(project)
                    yield Kit(host, here, project, model, approver, crashes, recorder), leaks
            finally:
                leaks += await Verdict(recorder, options.get("tolerate", ())).reach_async()


def _listener(crashes: Crashes) -> Plugin:
    """It ranks first, so it hears from before the others serve until after they have closed."""

    def hear(event: PluginClosed | PluginDegraded) -> None:
        errors = event.errors if isinstance(event, PluginClosed) else (event.cause,)
        crashes.extend((event.id, error) for error in errors)

    @Plugin.define("plugscope.testing.crashes", required=True)
    async def plugin(ctx: Context) -> None:
        await ctx.event.subscribe(PluginClosed, hear)
        await ctx.event.subscribe(PluginDegraded, hear)

    return plugin


def swap(plugin: Plugin[Any], services: Layer[Any, Any, Any]) -> Plugin[Any]:
    """A copy of a plugin in whose own layer these services replace those with the same keys, which are not built."""
    own = plugin.layer
    if own is None:
        raise ValueError(f"{plugin.id} has no layer of its own. Give the embedder's services as `services=`.")

    def swapped(ctx: Context[Any]) -> Layer[Any, Any, Any]:
        return (own if isinstance(own, Layer) else own(ctx)).override(services)

    return evolve(plugin, layer=swapped)


def _write(project: Path, path: str, content: object) -> Path:
    file = project / path
    if not file.resolve().is_relative_to(project):
        raise ValueError(f"{path} is outside the test's project. Give a relative path.")
    file.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, bytes):
        content = (dedent(content).removeprefix("\n") if isinstance(content, str) else json.dumps(content)).encode()
    file.write_bytes(content)
    return file
