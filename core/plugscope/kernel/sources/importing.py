"""Runs a module's top level in a thread, and finds the Plugin that it exports."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
import anyio.lowlevel
import anyio.to_thread
from attrs import evolve

from plugscope_api import Plugin
from plugscope_runtime import Scope

from ..threads import run_in_thread
from .diagnosis import advise_import, require_fresh_libraries
from .namespaces import Namespace, Namespaces
from .seen import Seen
from .snapshot import Snapshots

_FORM = 'A plugin is a setup function under `@Plugin.define("my.id")`. It takes `ctx`, and registers its hooks there.'


class NotInstalled(ImportError):
    """A bare name is no entry point and no module."""


class NoPlugin(TypeError):
    """A module exports no Plugin."""


async def import_aside(seconds: float, load: Callable[..., Plugin[Any]], *args: Any) -> Plugin[Any] | BaseException:
    """Import in a thread: a heavy import would stall all other work, and one that never ends could not be left."""
    async with anyio.to_thread.current_default_thread_limiter():
        with anyio.move_on_after(seconds):
            outcome = await run_in_thread(lambda: load(*args), "plugscope import")
            return outcome.exception() or outcome.result()
    return TimeoutError(f"the import did not end in {seconds:g} s. Do slow work in setup.")


def import_file(path: Path, namespaces: Namespaces, scope: Scope) -> Plugin[Any]:
    """Blocks. Import a plugin's file or folder anew, as after an edit, and free it with the scope.

    Its shared modules are those that `namespaces` has already, so their classes stay the same.
    """
    namespace = namespaces.open(evolve(Snapshots(Seen()).take(path), digest=os.urandom(16).hex()))
    scope.defer(namespaces.close, namespace)
    return import_namespace(namespace)


def import_namespace(namespace: Namespace) -> Plugin[Any]:
    """Blocks, and runs the plugin's top level."""
    require_fresh_libraries(namespace.snapshot)
    try:
        with namespace.importing():
            return exported(importlib.import_module(namespace.module), namespace.snapshot.path.name)
    except ModuleNotFoundError as error:
        advise_import(error, namespace.snapshot)
        raise


def import_installed(name: str, group: str) -> Plugin[Any]:
    """Blocks. An entry point of this name in the group, else a module."""
    from importlib.metadata import entry_points

    for point in entry_points(group=group, name=name):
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
    """The one Plugin of a module, or the one that it names `plugin`."""
    if isinstance(module, Plugin):
        return module
    if isinstance(named := getattr(module, "plugin", None), Plugin):
        return named
    found = {id(value): value for value in getattr(module, "__dict__", {}).values() if isinstance(value, Plugin)}
    if not found:
        raise NoPlugin(f"{label} exports no Plugin. {_FORM}")
    if len(found) > 1:
        ids = ", ".join(plugin.id for plugin in found.values())
        raise TypeError(f"{label} defines several plugins ({ids}). Name the one to load `plugin`, or split the file.")
    return next(iter(found.values()))
