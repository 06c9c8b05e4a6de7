"""Imports each revision of a plugin under a module name of its own, and finds the Plugin that a module exports."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from os import urandom
from pathlib import Path
from threading import Thread
from types import CodeType, ModuleType
from typing import Any

import anyio
import anyio.lowlevel
import anyio.to_thread
from attrs import define

from plugscope_api import Plugin
from plugscope_runtime import Scope

from .seen import Seen
from .snapshot import Snapshot, take

ENTRY_POINTS = "plugscope.plugins"
_FORM = (
    'A plugin is a setup function under `@Plugin.define("my.id")`. It takes `ctx` and registers there, as in '
    '`await ctx.tool.hook("execute.before", fn)`; it does not return a table of hooks, as an OpenCode V1 plugin does.'
)


class NotInstalled(ImportError):
    pass


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: Path, source: bytes) -> None:
        super().__init__(name, str(path))
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)


@define(eq=False)
class Module:
    """One import of a snapshot."""

    snapshot: Snapshot
    free: Callable[[], None]
    result: Plugin[Any] | BaseException
    users: int = 1

    def hold(self) -> None:
        self.users += 1

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            self.free()


class Importer:
    """A Host's finder on `sys.meta_path`. An old version that imports a helper late still gets its own."""

    def __init__(self, scope: Scope, name: str = "plugscope") -> None:
        self.name = name
        self._imported: dict[tuple[Path, str], Module] = {}
        self._snapshots: dict[str, Snapshot] = {}
        self._modules: dict[str, list[str]] = {}
        sys.meta_path.insert(0, self)
        scope.defer(sys.meta_path.remove, self)

    async def load(self, snapshot: Snapshot, seconds: float) -> Module:
        """The snapshot's module, which the caller must release."""
        key = (snapshot.path, snapshot.digest)
        if (module := self._imported.get(key)) is not None:
            module.hold()
            return module
        namespace = self.reserve(snapshot)

        def free() -> None:
            self._imported.pop(key, None)
            self.free(namespace)

        try:
            module = Module(snapshot, free, await import_aside(seconds, import_namespace, namespace, snapshot))
        except BaseException:
            self.free(namespace)
            raise
        self._imported[key] = module
        return module

    def reserve(self, snapshot: Snapshot) -> str:
        """A fresh module name, which imports the snapshot until it is freed."""
        namespace = f"plugscope_plugin_{urandom(6).hex()}"
        self._snapshots[namespace], self._modules[namespace] = snapshot, []
        return namespace

    def free(self, namespace: str) -> None:
        del self._snapshots[namespace]
        for name in self._modules.pop(namespace):
            sys.modules.pop(name, None)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        namespace, *parts = name.split(".")
        snapshot = self._snapshots.get(namespace)
        if snapshot is None:
            return None
        self._modules[namespace].append(name)
        base = snapshot.path.joinpath(*parts)
        for file in (base / "__init__.py", Path(f"{base}.py")) if parts else (snapshot.main,):
            if file in snapshot.sources:
                folders = [str(file.parent)] if file == base / "__init__.py" else None
                loader = _Loader(name, file, snapshot.sources[file])
                return spec_from_file_location(name, file, loader=loader, submodule_search_locations=folders)
        return None  # a compiled extension, or a folder without __init__.py: Python's own finders serve those


async def import_aside(seconds: float, load: Callable[..., Plugin[Any]], *args: Any) -> Plugin[Any] | BaseException:
    """Import in a thread: a heavy import would stall every session, and one that never ends could not be left."""
    results: list[Plugin[Any] | BaseException] = []
    done, loop = anyio.Event(), anyio.lowlevel.current_token()

    def attempt() -> None:
        try:
            results.append(load(*args))
        except BaseException as error:  # here even a cancellation or SystemExit is the plugin's own
            results.append(error)
        with suppress(RuntimeError):  # the event loop has ended
            anyio.from_thread.run_sync(done.set, token=loop)

    async with anyio.to_thread.current_default_thread_limiter():
        # Not one of anyio's workers, which on asyncio would keep the process from ever exiting.
        Thread(target=attempt, name="plugscope import", daemon=True).start()
        with anyio.move_on_after(seconds):
            await done.wait()
    return results[0] if results else TimeoutError(f"the import did not end in {seconds:g} s. Do slow work in setup.")


def import_file(path: Path, scope: Scope) -> Plugin[Any]:
    """Blocks. Import a plugin's file or folder anew, as a Host would. Its modules are freed with the scope."""
    importer, snapshot = Importer(scope), take(path, Seen())
    namespace = importer.reserve(snapshot)
    scope.defer(importer.free, namespace)
    return import_namespace(namespace, snapshot)


def import_namespace(namespace: str, snapshot: Snapshot) -> Plugin[Any]:
    """Blocks, and runs the plugin's top level."""
    if snapshot.error is not None:
        raise snapshot.error
    try:
        return exported(importlib.import_module(namespace), snapshot.path.name)
    except ModuleNotFoundError as error:
        if error.name in (snapshot.path.name, *(file.stem for file in snapshot.sources)):
            error.add_note("Inside a plugin's folder, import its own modules relatively: `from . import helper`.")
        elif snapshot.path.with_name(f"{error.name}.py").exists():
            error.add_note(
                "A plugin of several files is a folder with an __init__.py, which does `from . import helper`."
            )
        raise


def import_installed(name: str) -> Plugin[Any]:
    """Blocks. An entry point of this name, else a module."""
    from importlib.metadata import entry_points

    for point in entry_points(group=ENTRY_POINTS, name=name):
        return exported(point.load(), name)
    if all(part.isidentifier() for part in name.split(".")):
        importlib.invalidate_caches()
        try:
            return exported(importlib.import_module(name), name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    raise NotInstalled(
        f"{name!r} is no plugin's id, installed module or entry point. Install it, or start a path with './'."
    )


def exported(module: object, label: str) -> Plugin[Any]:
    if isinstance(module, Plugin):
        return module
    if isinstance(named := getattr(module, "plugin", None), Plugin):
        return named
    found = {id(value): value for value in getattr(module, "__dict__", {}).values() if isinstance(value, Plugin)}
    if not found:
        raise TypeError(f"{label} exports no Plugin. {_FORM}")
    if len(found) > 1:
        ids = ", ".join(plugin.id for plugin in found.values())
        raise TypeError(f"{label} defines several plugins ({ids}). Name the one to load `plugin`, or split the file.")
    return next(iter(found.values()))
