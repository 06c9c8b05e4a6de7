"""Each revision's modules in `sys.modules`, under names that pickle can follow.

A revision is imported as `plugscope_files.<path>_<digest>.<name>`. Pickle writes that name down, and imports it again:

- Two revisions of one file run side by side during a replacement, and in two Hosts, so each needs a name of its own.
- A name whose revision has gone, as after an edit, leads to the present revision of its path.
- A process with no Host imports the revision that it inherited through `multiprocessing`, or else the file.

`sys.modules` belongs to the process, and so do the tables here. Each Host has `Namespaces` of its own.
"""

from __future__ import annotations

import importlib
import importlib.abc
import os
import pickle
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from .seen import Seen
from .snapshot import Snapshot, Snapshots

ROOT = "plugscope_files"
_BY_PACKAGE: dict[str, Namespace] = {}
_BY_PATH: dict[Path, list[Namespace]] = {}
_IMPORTING: set[str] = set()
"""The packages that a thread is importing. One that has been left behind keeps its name, and the lock on it."""


class Namespace:
    """The package that holds one revision of a plugin or of a shared module."""

    def __init__(self, snapshot: Snapshot, package: str, host_pid: int | None) -> None:
        self.snapshot = snapshot
        self.package = package
        self.module = f"{ROOT}.{package}.{snapshot.name}"
        self.shared: dict[str, Namespace] = {}
        self.users = 0
        self.host_pid = host_pid
        """The process of the Host that made it. A forked worker has a copy, which no edit reaches."""
        self._names: set[str] = set()
        _BY_PACKAGE[package] = self
        _BY_PATH.setdefault(snapshot.path, []).append(self)
        _classify(snapshot.path)

    @contextmanager
    def importing(self) -> Iterator[None]:
        """For the thread that imports it, which may outlast it."""
        _IMPORTING.add(self.package)
        try:
            if not self.users:
                raise ImportError("the import was interrupted")
            yield
        finally:
            if not self.users:
                self._unload()
            _IMPORTING.discard(self.package)

    def modules(self) -> list[ModuleType]:
        """Those of its own that have been imported."""
        own = (sys.modules.get(name) for name in [*self._names] if f"{name}.".startswith(f"{self.module}."))
        return [module for module in own if isinstance(module, ModuleType)]

    def free(self) -> None:
        for package in {self.package, *(name.split(".")[1] for name in [*self._names])}:
            _BY_PACKAGE.pop(package, None)
        _inherited().pop(self.package, None)
        self._unload()
        revisions = _BY_PATH[path := self.snapshot.path]
        revisions.remove(self)
        _classify(path)
        if not revisions:
            del _BY_PATH[path]

    def _unload(self) -> None:
        while self._names:
            sys.modules.pop(name := self._names.pop(), None)
            getattr(sys.modules.get(ROOT), "__dict__", {}).pop(name.removeprefix(f"{ROOT}."), None)

    def spec(self, name: str) -> ModuleSpec | None:
        self._names.add(name)
        _, package, *parts = name.split(".")
        if not parts:
            return ModuleSpec(name, None, is_package=True)
        snapshot, (first, *inner) = self.snapshot, parts
        if package != self.package:
            return ModuleSpec(name, _Alias(".".join((self.module, *inner))))
        if first in self.shared:
            return ModuleSpec(name, _Alias(".".join((self.shared[first].module, *inner))))
        if first != snapshot.name:
            raise ModuleNotFoundError(
                f"{snapshot.path.name} cannot import {first!r} from {snapshot.path.parent}. A module that plugins "
                "share is a file or package there whose name starts with `_`, as in `from ._contracts import Db`.",
                name=first,
            )
        if snapshot.error is not None:
            raise snapshot.error
        base = snapshot.path.joinpath(*inner)
        for file in (base / "__init__.py", Path(f"{base}.py") if inner else base):
            if file in snapshot.sources:
                loader, folders = _Loader(name, file, snapshot), [str(base)] if file.parent == base else None
                return spec_from_file_location(name, file, loader=loader, submodule_search_locations=folders)
        # A compiled extension, or a folder without __init__.py. Inside a package, Python's own finders serve those.
        return None if inner else spec_from_file_location(name, base)


class Namespaces:
    """A Host's namespaces: one for each revision, for as long as it has a user."""

    def __init__(self, *, hosted: bool = True) -> None:
        self._host_pid = os.getpid() if hosted else None
        self._open: dict[tuple[Path, str], Namespace] = {}

    def open(self, snapshot: Snapshot, packages: Mapping[Path, str] | None = None) -> Namespace:
        """The snapshot's namespace, with those of its shared modules. `packages` gives names to new ones."""
        namespaces = {}
        for each in (snapshot, *(shared.with_shared(snapshot.shared.get) for shared in snapshot.shared.values())):
            if (key := (each.path, each.revision)) not in self._open:
                package = (packages or {}).get(each.path) or f"{_encoded(each.path)}_{each.revision[:10]}"
                while package in _BY_PACKAGE or package in _IMPORTING:
                    package += "x"
                self._open[key] = Namespace(each, package, self._host_pid)
            namespaces[each.name] = self._open[key]
        for namespace in namespaces.values():
            namespace.users += 1
            if namespace.users == 1:
                namespace.shared = {name: namespaces[name] for name in namespace.snapshot.shared}
                named = {each.snapshot.path: each.package for each in (namespace, *namespace.shared.values())}
                _inherited()[namespace.package] = pickle.dumps((namespace.snapshot, named))
        return namespaces[snapshot.name]

    def close(self, namespace: Namespace) -> None:
        """Undo one `open`."""
        for each in (namespace, *namespace.shared.values()):
            each.users -= 1
            if not each.users:
                del self._open[each.snapshot.path, each.snapshot.revision]
                each.free()


_UNHOSTED = Namespaces(hosted=False)


def _inherited() -> dict[str, bytes]:
    """Each revision, pickled, so that a worker runs the code that its parent runs, whatever the disk holds by then."""
    from multiprocessing import current_process

    # This is the one thing that `multiprocessing` hands to every child, whichever way it is started.
    settings: dict[str, dict[str, bytes]] = vars(current_process())["_config"]
    return settings.setdefault(ROOT, {})


def _encoded(path: Path) -> str:
    """As an identifier: `_` for a slash, and `Z` and two hex digits for any other sign."""
    return re.sub(rb"[^A-Ya-z0-9/]", lambda sign: b"Z%02x" % sign[0][0], os.fsencode(path)).decode().replace("/", "_")


def _decoded(text: str) -> Path:
    unescaped = re.sub(rb"Z([0-9a-f]{2})", lambda code: bytes([int(code[1], 16)]), text.replace("_", "/").encode())
    return Path(os.fsdecode(unescaped))


def _resolve(package: str) -> Namespace | None:
    """What a name leads to, now that no namespace has it."""
    path = _decoded(package.rpartition("_")[0])
    revisions = _BY_PATH.get(path, [])
    if not revisions and not os.path.exists(path):  # the project has moved, as it may in a deploy
        namesakes = [each for other, each in _BY_PATH.copy().items() if other.name == path.name]
        revisions = namesakes[0] if len(namesakes) == 1 else []
    if hosted := [each for each in revisions if each.host_pid == os.getpid()]:
        return hosted[-1]
    if package in _inherited():
        return _UNHOSTED.open(*pickle.loads(_inherited()[package]))
    return _UNHOSTED.open(Snapshots(Seen()).take(path)) if path.is_absolute() and os.path.exists(path) else None


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(f"{ROOT}."):
            return None
        package = name.split(".")[1]
        if package not in _BY_PACKAGE:
            if package in _IMPORTING or (namespace := _resolve(package)) is None:
                return None
            _BY_PACKAGE[package] = namespace
        return _BY_PACKAGE[package].spec(name)


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: Path, snapshot: Snapshot) -> None:
        super().__init__(name, str(file))
        self._source = snapshot.sources[file]
        self._home = snapshot.path

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _module_class(self._home)(spec.name)

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)


class _Alias(importlib.abc.Loader):
    """Gives a module a second name."""

    def __init__(self, target: str) -> None:
        self._target = target

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = importlib.import_module(self._target)
        self._own_spec = module.__spec__
        return module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._own_spec  # the import system has just replaced it


class _OneOfSeveral(ModuleType):
    """A module while its file has several revisions. The code of each revision is given its own classes.

    A new version unpickles what the old one stored while the old one still serves, so the name alone would give it
    classes that are about to go.
    """

    def __getattribute__(self, name: str) -> Any:
        module = self if name.startswith("__") else _callers_own(self, sys._getframe().f_back)
        return ModuleType.__getattribute__(module, name)


def _callers_own(module: ModuleType, frame: FrameType | None) -> ModuleType:
    asked = _namespace_of(module.__name__)
    while asked is not None and frame is not None:
        if caller := _namespace_of(frame.f_globals.get("__name__")):
            own = caller.shared.get(asked.snapshot.name, caller)
            if own is asked:
                break
            if own.snapshot.path == asked.snapshot.path:
                with suppress(ImportError):
                    return importlib.import_module(module.__name__.replace(asked.module, own.module))
        frame = frame.f_back
    return module


def _namespace_of(name: object) -> Namespace | None:
    return _BY_PACKAGE.get(name.split(".")[1]) if isinstance(name, str) and name.startswith(f"{ROOT}.") else None


def _module_class(path: Path) -> type[ModuleType]:
    return _OneOfSeveral if len(_BY_PATH.get(path, ())) > 1 else ModuleType


def _classify(path: Path) -> None:
    """A file's only revision is made of plain modules, whose attributes cost nothing to read."""
    for namespace in _BY_PATH[path]:
        for module in namespace.modules():
            if type(module) in (ModuleType, _OneOfSeveral):
                module.__class__ = _module_class(path)


sys.meta_path.insert(0, _Finder())
