"""Which plugins a Location should run, in rank order: internal pre, SDK, external, internal post."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import Factory, define

from plugscope_api import DuplicateId, LocationRef, Plugin, PluginStatus, Problem

from ..config import PluginEntry
from .candidate import BadEntry, Candidate
from .importer import Importer, Module, NotInstalled, import_aside, import_installed
from .scan import Found, Scan, idle
from .sdk import SdkPlugins


@define
class Selection:
    """The plugins that a Location should run, and what was found beside them."""

    by_id: Mapping[str, Candidate] = Factory(dict)
    """In rank order."""
    changed: Sequence[str] = ()
    """The ids whose candidate was added, removed, or is another object than in the Selection before this one."""
    idle: list[PluginStatus] = Factory(list)
    problems: list[Problem] = Factory(list)

    @property
    def candidates(self) -> list[Candidate]:
        """In rank order."""
        return [*self.by_id.values()]


class Selector:
    """Makes the Selections of a Location, and holds the candidates of the newest."""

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
        self._last = Selection()
        self._held: list[Module] = []
        self._installed: dict[str, Plugin[Any]] = {}
        self._known: dict[Path, tuple[str, bool]] = {}
        """The id of the last good import of each path, and whether it was required."""

    async def select(self, scan: Scan) -> Selection:
        """Raises DuplicateId."""
        held: list[Module] = []
        try:
            self._last = await self._select(scan, held)
            held, self._held = self._held, held
        finally:
            for module in held:
                module.release()
        return self._last

    def close(self) -> None:
        """Let go of the newest Selection's candidates."""
        while self._held:
            self._held.pop().release()

    async def _select(self, scan: Scan, held: list[Module]) -> Selection:
        pre, post = ([Candidate.of(plugin, "builtin", "internal") for plugin in group] for group in self._internal)
        pre += [Candidate.of(plugin, "sdk", "sdk") for plugin in self._sdk.wanted.values()]
        selection = Selection()
        external: dict[object, Candidate] = {}

        async def add(path: Path, found: Found) -> Candidate | None:
            if isinstance(found, PluginStatus):
                selection.idle += [] if found in selection.idle else [found]
                return None
            if found.path not in external:
                held.append(await self._importer.load(found, self._deadline))
                external[found.path] = self._candidate(self._label(path), held[-1])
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

        candidates = [*pre, *external.values(), *post]
        _require_distinct(candidates)
        selection.by_id = {candidate.id: candidate for candidate in candidates}
        selection.changed = [*{**self._last.by_id, **selection.by_id}]
        return selection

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
