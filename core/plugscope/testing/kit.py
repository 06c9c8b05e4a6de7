"""Kit: a real Host or Kernel on a temporary project, which fails if anything outlives it."""

import json
import os
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent
from typing import Any, TypedDict, Unpack, overload

from attrs import define, field
from typing_extensions import TypeVar

from plugscope import Extension, Host, Kernel, Location, Timeouts
from plugscope.kernel import CommonOptions
from plugscope_api import (
    BaseContext,
    BaseHandle,
    Plugin,
    PluginClosed,
    PluginDegraded,
    PluginStatus,
    PromptOptions,
    Reply,
    Waiting,
)
from plugscope_api.lowlevel import suggest
from plugscope_runtime import Layer
from plugscope_runtime.testing import Recorder
from plugscope_runtime.testing.verdict import Verdict

from ..log import trace
from .clock import advance
from .findings import PLUMBING
from .hooks import event_for, point_named
from .scripted import Approver, ScriptedModel
from .sources import plugins_at

Out = TypeVar("Out", default=Any)
Source = Plugin[Any] | str | os.PathLike[str]
Crashes = list[tuple[str, BaseException]]


class KitOptions(TypedDict, total=False):
    files: Mapping[str, object]
    """Written into the project before it opens, as by `Kit.write`."""
    config: Mapping[str, Any]
    """Config for the project, as in `Host.open`."""
    services: Layer[Any, Any, Any] | None
    """The application's own layer, as in `Host.using`."""
    timeouts: Timeouts
    """As in `Host.open`."""
    tolerate: Collection[str]
    """A leak whose line contains one of these is no fault, as for a library's one global thread."""


class KernelKitOptions(KitOptions, total=False):
    """With `application` or `extension`, a Kit opens a Kernel and not a Host."""

    application: str
    """The name of an application whose Kernel to open, in place of a Host. It says where installed plugins are."""
    extension: Extension
    """The application's Extension. With one, a Kernel is opened, and not a Host."""
    folders: Iterable[str | os.PathLike[str]]
    """Folders of plugin files for a Kernel, relative to the project."""


@define
class KernelKit:
    """A real Kernel on a temporary project, which fails the test if anything outlives it. `Kit.open` gives one.

    ```python
    async with Kit.open(spam_filter, application="chatbot") as kit:
        await kit.here.fire(INCOMING, Message("hi"))
    ```
    """

    kernel: Kernel[Any]
    """The Kernel. Its store is in memory, and the project is trusted and not watched."""
    here: BaseHandle
    """The project's Location."""
    directory: Path
    """The project's folder."""
    crashes: Crashes
    """The plugin id and the error of each crash that would only be logged. Any left at the end fails the test."""
    recorder: Recorder = field(repr=False)
    """All that the test and its plugins have started."""

    advance = staticmethod(advance)
    """Moves the clock, as in `await kit.advance(60)`. It is the function `plugscope.testing.advance`."""

    def write(self, path: str, content: object) -> Path:
        """Write bytes, dedented text or JSON data to a file in the project. It is seen on `plugin.refresh()`."""
        return _write(self.directory, path, content)


@define
class Kit(KernelKit):
    """A real Host on a temporary project, which fails the test if anything outlives it.

    ```python
    async with Kit.open(greeter) as kit:
        assert (await kit.here.tool.call("greet")).content == "Hello"
    ```

    A module from the project that stays imported is a leak too.

    With pytest, `kit = await plugscope_kit(greeter)` takes the same arguments, and keeps the Kit open until the test
    ends. In a plain test that calls `asyncio.run`, it closes just before that loop does. Under `trio.run`, use
    `Kit.open`.
    """

    here: Location
    """The project's Location."""
    model: ScriptedModel = field(repr=False)
    """The default model, which says what the test has scripted."""
    approver: Approver = field(repr=False)
    """Answers the permission questions, as the test has told it to."""

    @overload
    @staticmethod
    def open(*plugins: Source, **options: Unpack[KitOptions]) -> AbstractAsyncContextManager["Kit"]: ...
    @overload
    @staticmethod
    def open(*plugins: Source, **options: Unpack[KernelKitOptions]) -> AbstractAsyncContextManager[KernelKit]: ...
    @staticmethod
    @asynccontextmanager
    async def open(*plugins: Source, **options: Any) -> AsyncIterator[Any]:
        """Open a Host, or an application's Kernel, with these plugins: each a Plugin, a Path or an installed name.

        Raises AssertionError on entering if a plugin does not start, and on leaving if one crashed or leaked.
        """
        async with watched(*plugins, **options) as (kit, leaks):
            _require_started(await kit.here.plugin.list())
            yield kit
        faults = [f"{id} crashed:\n{trace(error).rstrip()}" for id, error in kit.crashes]
        if faults := [*faults, *leaks]:
            raise AssertionError("\n  ".join(["The test did not end cleanly:", *faults]))

    @property
    def host(self) -> Host[Any]:
        """The Host, which is also its `kernel`."""
        assert isinstance(self.kernel, Host)
        return self.kernel

    async def fire(self, hook: str, /, **fields: Any) -> Any:
        """Run the hooks of one built-in point, such as "tool.execute.before", and return the event as they left it.

        Fields that are not given get empty or usual values. A hook's refusal or defect is raised.
        """
        point = point_named(hook)
        return await self.here.fire(point, event_for(point, fields, self.directory))

    async def prompt(
        self, text: str, *, output: type[Out] | Mapping[str, Any] | None = None, **options: Unpack[PromptOptions]
    ) -> Reply[Out]:
        """Run one turn in a new session. It takes the options of `session.prompt`."""
        session = await self.here.session.create(agent=options.pop("agent", None))
        reply: Reply[Out] = await self.here.session.prompt(session.id, text, output=output, **options)
        return reply


def is_for_a_host(options: KernelKitOptions) -> bool:
    """Whether these options open a Host."""
    return "application" not in options and "extension" not in options


@asynccontextmanager
async def watched(
    *plugins: Source, code: Collection[Path] = (), **options: Unpack[KernelKitOptions]
) -> AsyncIterator[tuple[KernelKit, list[str]]]:
    """A Kit that raises nothing, and a list that has a line for each leak after the block."""
    if unknown := options.keys() - KernelKitOptions.__optional_keys__:
        name = min(unknown)
        raise TypeError(f"a Kit has no option {name!r}.{suggest(name, sorted(KernelKitOptions.__optional_keys__))}")
    if isinstance(folders := options.get("folders", ()), str | os.PathLike) or (folders and is_for_a_host(options)):
        raise TypeError('`folders` is a list, and for a Kernel: write `application="myapp", folders=["plugins"]`')
    names = [each for each in plugins if not isinstance(each, Plugin)]
    named = [one for each in names for one in ([each] if isinstance(each, str) else plugins_at(Path(each).resolve()))]
    config = dict(options.get("config", {}))
    if named:
        config["plugins"] = [*map(str, named), *config.get("plugins", ())]
    services = options.get("services")

    with TemporaryDirectory(prefix="plugscope-") as name:
        scratch = Path(name).resolve()
        (project := scratch / "project").mkdir()
        for path, content in options.get("files", {}).items():
            _write(project, path, content)
        folders = [project / each for each in folders]
        unloads = [project, *folders, *code, *(each for each in named if isinstance(each, Path))]
        crashes: Crashes = []
        leaks: list[str] = []
        listener, defined = _listener(crashes), [each for each in plugins if isinstance(each, Plugin)]
        timeouts = options.get("timeouts", Timeouts())
        common = CommonOptions(
            store=":memory:", data=scratch / "data", trust=True, watch=False, config=config, timeouts=timeouts
        )
        opening: AbstractAsyncContextManager[Kernel[Any], None]
        kind: type[KernelKit] = KernelKit
        own: dict[str, Any] = {}
        if is_for_a_host(options):
            model, approver = ScriptedModel(scratch), Approver()
            host = Host if services is None else Host.using(services)
            opening = host.open(plugins=[listener, model.plugin, *defined], ask=approver, **common)
            kind, own = Kit, {"model": model, "approver": approver}
        else:
            name, extension = options.get("application", "plugscope"), options.get("extension", Extension())
            kernel = Kernel if services is None else Kernel.using(services)
            opening = kernel.open(name, plugins=[listener, *defined], extension=extension, folders=folders, **common)
        with Recorder(ignore=PLUMBING, unloads=unloads) as recorder:
            recorder.holders.append(scratch)
            try:
                async with opening as opened:
                    here = await opened.location(project)
                    kit = kind(kernel=opened, here=here, directory=project, crashes=crashes, recorder=recorder, **own)
                    yield kit, leaks
            finally:
                leaks += await Verdict(recorder, options.get("tolerate", ())).reach_async()


def _require_started(statuses: Iterable[PluginStatus]) -> None:
    failures = [status.failure for status in statuses if status.failure is not None]
    for failure in failures:
        if not isinstance(failure, Waiting):  # it may be what the others wait for
            raise AssertionError(str(failure)) from failure.cause
    if failures:
        mend = "Give the Kit its provider too, or stand in for that with `swap(plugin, layer(Key).value(fake))`."
        raise AssertionError("\n".join([*map(str, failures), mend]))


def _listener(crashes: Crashes) -> Plugin:
    """It ranks first, so it hears from before the others serve until after they have closed."""

    def hear(event: PluginClosed | PluginDegraded) -> None:
        errors = event.errors if isinstance(event, PluginClosed) else (event.cause,)
        crashes.extend((event.id, error) for error in errors)

    @Plugin.define("plugscope.testing.crashes", required=True)
    async def plugin(ctx: BaseContext) -> None:
        await ctx.event.subscribe(PluginClosed, hear)
        await ctx.event.subscribe(PluginDegraded, hear)

    return plugin


def _write(project: Path, path: str, content: object) -> Path:
    file = project / path
    if not file.resolve().is_relative_to(project):
        raise ValueError(f"{path} is outside the test's project. Give a relative path.")
    file.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, bytes):
        content = (dedent(content).removeprefix("\n") if isinstance(content, str) else json.dumps(content)).encode()
    file.write_bytes(content)
    return file
