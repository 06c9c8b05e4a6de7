"""Which plugins a Location should run, in rank order: internal pre, SDK, external, internal post."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from attrs import Factory, define, field

from plugscope_api import DuplicateId, LocationRef, Plugin, PluginStatus, Problem
from plugscope_api.activation import PluginOrigin

from ..config import PluginEntry
from .importer import Importer, NotInstalled, import_aside, import_installed, import_namespace
from .scan import Found, Scan, idle
from .sdk import SdkPlugins
from .snapshot import Snapshot

_UNSETTLED = object()


@define(eq=False)
class Module:
    """One import of a snapshot. It serves one set of options, which are part of the revision."""

    snapshot: Snapshot
    namespace: str | None
    result: Plugin[Any] | BaseException
    options: object = field(default=_UNSETTLED, repr=False)
    """Those that config gives it, once a selection has settled them."""


@define(eq=False)
class Candidate:
    """One source's definition, or the `error` that kept it from giving one."""

    id: str
    source: str
    origin: PluginOrigin
    plugin: Plugin[Any] | None
    required: bool
    error: BaseException | None = None
    module: Module | None = None
    disabled_by: str | None = None
    options: object = field(default=None, repr=False)

    @classmethod
    def of(cls, plugin: Plugin[Any], source: str, origin: PluginOrigin, module: Module | None = None) -> Candidate:
        return cls(plugin.id, source, origin, plugin, plugin.required, None, module, None, plugin.options)

    def same_revision(self, other: Candidate) -> bool:
        return (
            (self.plugin is other.plugin or self.plugin == other.plugin)
            and self.module is other.module
            and self.origin == other.origin
            and (self.options is other.options or self.options == other.options)
            and (self.error is other.error or repr(self.error) == repr(other.error))
        )


@define
class Selection:
    candidates: list[Candidate] = Factory(list)
    idle: list[PluginStatus] = Factory(list)
    problems: list[Problem] = Factory(list)


class Selector:
    """Imports what is new, and keeps each module until no candidate or running version uses it."""

    def __init__(
        self,
        location: LocationRef,
        importer: Importer,
        sdk: SdkPlugins,
        internal: tuple[Sequence[Plugin[Any]], Sequence[Plugin[Any]]],
        deadline: float,
    ) -> None:
        self._location = location
        self._importer = importer
        self._sdk = sdk
        self._internal = internal
        self._deadline = deadline
        self._modules: list[Module] = []
        self._reusable: dict[Path, list[Module]] = {}
        """Those that serve or are candidates, so that undoing a broken edit changes nothing."""
        self._installed: dict[str, Plugin[Any]] = {}
        self._known: dict[Path, tuple[str, bool]] = {}
        """The id of the last good import of each path, and whether it was required."""

    async def select(self, scan: Scan) -> Selection:
        """Raises DuplicateId."""
        pre, post = ([Candidate.of(plugin, "builtin", "internal") for plugin in group] for group in self._internal)
        pre += [Candidate.of(plugin, "sdk", "sdk") for plugin in self._sdk.wanted.values()]
        selection = Selection()
        external: dict[object, Candidate] = {}

        async def add(path: Path, found: Found) -> Candidate | None:
            if isinstance(found, PluginStatus):
                selection.idle += [] if found in selection.idle else [found]
                return None
            if found.path not in external:
                external[found.path] = self._candidate(self._label(path), await self._module(found))
            return external[found.path]

        for path, found in scan.discovered.items():
            await add(path, found)
        for position, entry in enumerate(scan.config.plugins):
            everyone = (*pre, *external.values(), *post)
            if position in scan.named:
                _configure(await add(*scan.named[position]), entry)
            elif not entry.trusted:
                selection.idle.append(idle(entry.spec, entry.file, trusted=_is_npm(entry.spec, entry.file)))
            elif entry.spec.startswith("-") or "*" in entry.spec or any(entry.spec == c.id for c in everyone):
                selection.problems += _apply_selector(entry, everyone)
            else:
                candidate = await self._from_installed(entry)
                if isinstance(candidate.error, NotInstalled) and _is_npm(entry.spec, entry.file):
                    selection.idle.append(idle(entry.spec, entry.file, trusted=True))
                else:
                    _configure(external.setdefault(id(candidate.plugin or candidate), candidate), entry)

        for candidate in external.values():
            await self._bind_options(candidate)
        selection.candidates = [*pre, *external.values(), *post]
        _require_distinct(selection.candidates)
        return selection

    def keep_only(self, current: Collection[Module | None], retired: Collection[Module | None] = ()) -> None:
        self._reusable = {}
        for module in [*self._modules]:
            if module in current:
                self._reusable.setdefault(module.snapshot.path, []).append(module)
            elif module not in retired:
                self._modules.remove(module)
                if module.namespace is not None:
                    self._importer.free(module.namespace)

    async def _module(self, snapshot: Snapshot, suits: Callable[[Module], bool] = lambda _: True) -> Module:
        reusable = self._reusable.setdefault(snapshot.path, [])
        for module in reusable:
            if module.snapshot.digest == snapshot.digest and suits(module):
                return module
        namespace = self._importer.reserve(snapshot)
        module = Module(snapshot, namespace, ImportError("the import was interrupted"))
        self._modules.append(module)
        module.result = await import_aside(self._deadline, import_namespace, namespace, snapshot)
        reusable.append(module)
        if isinstance(module.result, BaseException):
            module.namespace = None
            self._importer.free(namespace)
        return module

    async def _bind_options(self, candidate: Candidate) -> None:
        if candidate.module is None:
            return
        given = None if candidate.plugin and candidate.options is candidate.plugin.options else candidate.options
        module = await self._module(candidate.module.snapshot, lambda it: it.options in (_UNSETTLED, given))
        module.options = given
        if module is not candidate.module:
            fresh = self._candidate(candidate.source, module)
            if given is None and fresh.plugin is not None:
                candidate.options = fresh.plugin.options
            candidate.plugin, candidate.module = fresh.plugin, module
            candidate.error = fresh.error or (candidate.error if isinstance(candidate.error, BadEntry) else None)

    def _candidate(self, label: str, module: Module) -> Candidate:
        path = module.snapshot.path
        if isinstance(module.result, Plugin):
            self._known[path] = (module.result.id, module.result.required)
            return Candidate.of(module.result, label, "external", module)
        id, required = self._known.get(path) or module.snapshot.declared()
        return Candidate(id or path.stem, label, "external", None, required, module.result, module)

    async def _from_installed(self, entry: PluginEntry) -> Candidate:
        result = self._installed.get(entry.spec) or await import_aside(self._deadline, import_installed, entry.spec)
        if isinstance(result, BaseException):
            return Candidate(entry.spec, entry.spec, "external", None, False, result)
        self._installed[entry.spec] = result
        return Candidate.of(result, entry.spec, "external")

    def _label(self, path: Path) -> str:
        here = self._location.directory
        return str(path.relative_to(here) if path.is_relative_to(here) else path)


class BadEntry(ValueError):
    """The config entry that names a plugin cannot be used."""


def _configure(candidate: Candidate | None, entry: PluginEntry) -> None:
    if candidate is not None:
        candidate.disabled_by = None
        candidate.required |= entry.required
        if entry.options is not None:
            candidate.options = entry.options
        if entry.error is not None and candidate.error is None:
            candidate.error = BadEntry(entry.error)


def _apply_selector(entry: PluginEntry, candidates: Iterable[Candidate]) -> Iterable[Problem]:
    selector = entry.spec.removeprefix("-")
    prefix = selector[:-1] if selector == "*" or selector.endswith(".*") else None
    matches = [c for c in candidates if c.id == selector or (prefix is not None and c.id.startswith(prefix))]
    if not matches:
        yield Problem(f"{entry.spec!r} matches no plugin. A selector is an id, `prefix.*` or `*`.", entry.file)
    for candidate in matches:
        if selector == entry.spec:
            _configure(candidate, entry)
        elif not candidate.required:
            candidate.disabled_by = f"{entry.spec!r} in {entry.file}"
        elif prefix is None:
            yield Problem(f"{candidate.id} is required, so {entry.spec!r} does not disable it.", entry.file)


def _is_npm(spec: str, file: str) -> bool:
    in_opencode = Path(file).stem == "opencode" and not spec.startswith("-") and "*" not in spec
    return in_opencode or "@" in spec or spec.startswith("opencode-")


def _require_distinct(candidates: list[Candidate]) -> None:
    first: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=lambda c: c.plugin is None):
        if candidate.id in first:
            if candidate.plugin is not None:
                raise DuplicateId(candidate.id, first[candidate.id].source, candidate.source)
            candidate.id = candidate.source  # its id was only a guess
        first[candidate.id] = candidate
