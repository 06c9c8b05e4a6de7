"""Importer: a Host's modules. Each revision is imported once, and freed when nothing holds it."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from plugscope_api import Plugin, Problem
from plugscope_runtime import Fiber, Scope

from .diagnosis import unusable_connections
from .identities import Identities
from .importing import import_aside, import_installed, import_namespace
from .namespaces import Namespace, Namespaces
from .restarts import Restarts
from .snapshot import Snapshot

MAX_KEPT = 256
"""The number of files whose newest revision stays imported while no Location runs it."""


class Module:
    """One import of a revision, with a count of its users."""

    def __init__(self, namespace: Namespace, scope: Scope, seconds: float, free: Callable[[Module], None]) -> None:
        self.namespace = namespace
        self.snapshot = namespace.snapshot
        self.result: Plugin[Any] | BaseException = ImportError("the import was interrupted")
        self.problems: tuple[Problem, ...] = ()
        self._users = 0
        self._free = free
        self._freed = False
        # A task of the Host's, so that cancelling the Location that asked first does not fail the others.
        self.importing: Fiber[None, Any] = scope.spawn(self._import, seconds)

    def hold(self) -> None:
        if self._freed:
            raise RuntimeError(f"{self.snapshot.path} has been freed: hold a version for as long as it may be restored")
        self._users += 1

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            self._freed = True
            self.importing.interrupt()
            self._free(self)

    async def _import(self, seconds: float) -> None:
        self.result = await import_aside(seconds, import_namespace, self.namespace)
        namespaces = (self.namespace, *self.namespace.shared.values())
        self.problems = tuple(unusable_connections(module for each in namespaces for module in each.modules()))


class Importer:
    """Imports the plugins of all a Host's Locations.

    name:  the application's. Its entry points are in the group `<name>.plugins`.
    data:  its data folder, where the ids of required plugins are kept for the next run.
    """

    def __init__(self, scope: Scope, name: str = "plugscope", data: Path | None = None) -> None:
        self.identities = Identities(None if data is None else data / "required")
        self.restarts = Restarts()
        self._group = f"{name}.plugins"
        self._scope = scope
        self._namespaces = Namespaces()
        self._modules: dict[tuple[Path, str], Module] = {}
        self._installed: dict[str, Plugin[Any]] = {}
        self._kept: dict[Path, Module] = {}
        """Each file's newest good revision, least recently used first: a restart must not run its top level again."""
        scope.defer(self._keep_at_most, 0)

    async def load(self, snapshot: Snapshot, seconds: float) -> Module:
        """The snapshot's module, which the caller must release."""
        if (module := self._modules.get(key := (snapshot.path, snapshot.revision))) is None:
            module = self._modules[key] = Module(self._namespaces.open(snapshot), self._scope, seconds, self._free)
        module.hold()
        try:
            await module.importing.done.wait()
        except BaseException:
            module.release()
            raise
        if isinstance(module.result, Plugin):
            module.hold()
            self._drop(snapshot.path)
            self._kept[snapshot.path] = module
            self._keep_at_most(MAX_KEPT)
        return module

    async def load_installed(self, name: str, seconds: float) -> Plugin[Any] | BaseException:
        """The plugin of an entry point or of an installed module."""
        result = self._installed.get(name) or await import_aside(seconds, import_installed, name, self._group)
        if isinstance(result, Plugin):
            self._installed[name] = result
        return result

    def dropped(self, path: Path) -> None:
        """A Location no longer has this plugin. If that is because it was deleted, no other will need it."""
        if not os.path.exists(path):
            self._drop(path)
            self.restarts.forget(path)

    def _drop(self, path: Path) -> None:
        if (module := self._kept.pop(path, None)) is not None:
            module.release()

    def _keep_at_most(self, count: int) -> None:
        while len(self._kept) > count:
            self._drop(next(iter(self._kept)))

    def _free(self, module: Module) -> None:
        del self._modules[module.snapshot.path, module.snapshot.revision]
        self._namespaces.close(module.namespace)
