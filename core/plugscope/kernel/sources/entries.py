"""Follows a Location's config: imports the plugins that it leads to, and applies its entries in order."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import chain
from operator import methodcaller
from pathlib import Path
from typing import Any

from attrs import evolve

from plugscope_api import DuplicateId, Plugin, PluginStatus, Problem

from ..config import PluginEntry, Wording
from .candidate import BadEntry, Candidate
from .identities import Identity, declared
from .importer import Importer, Module
from .importing import NoPlugin, NotInstalled
from .options import copied
from .scan import Found, Scan, idle


class Entries:
    """One pass over a Scan. It gives every candidate but the SDK plugins', of which there may be thousands."""

    def __init__(self, importer: Importer, directory: Path | None, deadline: float) -> None:
        self.first: dict[str, Candidate] = {}
        self.last: dict[str, Candidate] = {}
        """The candidates that rank before the SDK plugins, and those that rank after them."""
        self.selectors: list[PluginEntry] = []
        self.idle: list[PluginStatus] = []
        self.problems: list[Problem] = []
        self.modules: dict[Path, Module] = {}
        """Held until `release`."""
        self._importer = importer
        self._inside = "" if directory is None else os.path.join(directory, "")
        self._deadline = deadline
        self._candidates: dict[object, Candidate] = {}
        self._ids: set[str] = set()

    async def follow(
        self,
        scan: Scan,
        internal: tuple[Iterable[Plugin[Any]], Iterable[Plugin[Any]]],
        sdk: Mapping[str, Candidate],
        *,
        watched: bool,
    ) -> None:
        """`watched` says that the watcher asked for this scan. Raises DuplicateId."""
        pre, post = ([Candidate.of(plugin, "builtin", "internal") for plugin in group] for group in internal)
        self._candidates = dict(enumerate((*pre, *post)))
        for found in scan.discovered:
            await self._add_file(found, watched)
        for path in scan.other_folders:
            if (known := await self._importer.identities.recall(path)) and known.required:
                error = ImportError(f"{path} has no __init__.py. Restore that, or delete the folder.")
                self._candidates[path] = _failed(known, path.name, self._label(path), error)
        for position, entry in enumerate(scan.config.plugins):
            key: object = None
            if position in scan.named:
                key = await self._add_file(scan.named[position], watched)
            elif not entry.trusted:
                self.idle.append(idle(entry.spec, entry.file, entry.unsupported, entry.wording))
            elif entry.spec.startswith("-") or "*" in entry.spec or self._matches_any(entry, sdk):
                self._add_selector(entry, sdk)
            else:
                key = await self._add_installed(entry)
            if key is not None:
                self._candidates[key] = _configured(self._candidates[key], entry)

        ranked = [*self._candidates.values()]
        self._ids = {candidate.id for candidate in ranked}
        self._index(ranked[: len(pre)], sdk, ranked[len(pre) + len(post) :] + ranked[len(pre) : len(pre) + len(post)])

    def depend_on(self, id: str, scan: Scan) -> bool:
        """Whether a pass could end otherwise, now that the SDK plugin with this id has changed."""
        return id in self._ids or any(_matches(entry, id) for entry in scan.config.plugins)

    def applied_to(self, candidate: Candidate) -> Candidate:
        """An SDK plugin's candidate, as the selectors leave it."""
        return reduce(_selected, self.selectors, candidate)

    def release(self) -> None:
        while self.modules:
            self.modules.popitem()[1].release()

    async def _add_file(self, found: Found | PluginStatus, watched: bool) -> object:
        """Returns its key, if it is a candidate."""
        if isinstance(found, PluginStatus):
            self.idle += [] if found in self.idle else [found]
            return None
        importer, path = self._importer, found.snapshot.path
        if path not in self.modules:
            snapshot = importer.restarts.steady(found.snapshot, watched=watched)
            module = self.modules[path] = await importer.load(snapshot, self._deadline)
            problems = (*module.problems, *importer.restarts.problems(snapshot))
            self.problems += [problem for problem in problems if problem not in self.problems]
            # By both paths: a link may lead elsewhere by the next look, and another Location may come by another.
            sources = dict.fromkeys((found.path, path))
            self._candidates[path] = await self._candidate(
                module.result, sources, path.stem, self._label(found.path), found.wording, module
            )
        return path

    async def _add_installed(self, entry: PluginEntry) -> object:
        """Returns its key, if it is a candidate."""
        result = await self._importer.load_installed(entry.spec, self._deadline)
        candidate = await self._candidate(result, [entry.spec], entry.spec, entry.spec, entry.wording)
        if isinstance(result, NotInstalled) and entry.unsupported and not candidate.required:
            self.idle.append(idle(entry.spec, entry.file, entry.unsupported, entry.wording))
            return None
        key = ("installed", id(result) if candidate.plugin else entry.spec)  # two names may lead to one plugin
        self._candidates.setdefault(key, candidate)
        return key

    async def _candidate(
        self,
        result: Plugin[Any] | BaseException,
        sources: Iterable[str | Path],
        name: str,
        label: str,
        wording: Wording,
        module: Module | None = None,
    ) -> Candidate:
        identities = self._importer.identities
        if isinstance(result, Plugin):
            for source in sources:
                await identities.remember(source, result)
            return Candidate.of(result, label, "external", module)
        if isinstance(result, NoPlugin) and wording.no_plugin and not hasattr(result, "__notes__"):
            result.add_note(wording.no_plugin)
        clues = [known for source in sources if (known := await identities.recall(source))]
        clues += [declared(module.snapshot)] if module else []
        identity = Identity(next((clue.id for clue in clues if clue.id), None), any(clue.required for clue in clues))
        return _failed(identity, name, label, result, module)

    def _add_selector(self, entry: PluginEntry, sdk: Mapping[str, Candidate]) -> None:
        if not self._matches_any(entry, sdk):
            message = f"{entry.spec!r} matches no plugin. A selector is an id, `prefix.*` or `*`."
            self.problems.append(Problem(message, entry.file))
            if entry.required and not entry.spec.startswith("-"):  # the guard that it means may be unreadable
                self._candidates[entry.spec] = _failed(Identity(None, True), entry.spec, entry.file, BadEntry(message))
        elif entry.spec.startswith("-"):
            id = entry.spec[1:]
            named = chain(self._candidates.values(), [self.applied_to(sdk[id])] if id in sdk else [])
            if any(candidate.id == id and candidate.required for candidate in named):
                self.problems.append(Problem(f"{id} is required, so {entry.spec!r} does not disable it.", entry.file))
        self.selectors.append(entry)
        self._candidates = {key: _selected(candidate, entry) for key, candidate in self._candidates.items()}

    def _matches_any(self, entry: PluginEntry, sdk: Mapping[str, Candidate]) -> bool:
        prefix = _prefix(entry)
        in_sdk = (
            entry.spec.removeprefix("-") in sdk if prefix is None else any(map(methodcaller("startswith", prefix), sdk))
        )
        return in_sdk or any(_matches(entry, candidate.id) for candidate in self._candidates.values())

    def _index(self, first: list[Candidate], sdk: Mapping[str, Candidate], last: list[Candidate]) -> None:
        taken: dict[str, Candidate] = {}
        rivals = [sdk[id] for id in self._ids if id in sdk]
        for candidate in (*first, *rivals, *last):
            if candidate.plugin is not None and (other := taken.setdefault(candidate.id, candidate)) is not candidate:
                raise DuplicateId(candidate.id, other.source, candidate.source)
        self.first = {candidate.id: candidate for candidate in first}
        for candidate in last:
            if taken.setdefault(candidate.id, candidate) is not candidate:
                candidate = evolve(candidate, id=candidate.source)  # it failed to import, so its id was only a guess
            self.last[candidate.id] = candidate

    def _label(self, path: Path) -> str:
        return str(path).removeprefix(self._inside)


def _failed(known: Identity, name: str, label: str, error: BaseException, module: Module | None = None) -> Candidate:
    return Candidate(known.id or name, label, "external", None, known.required, error, module)


def _prefix(entry: PluginEntry) -> str | None:
    selector = entry.spec.removeprefix("-")
    return selector[:-1] if selector == "*" or selector.endswith(".*") else None


def _matches(entry: PluginEntry, id: str) -> bool:
    prefix = _prefix(entry)
    return id == entry.spec.removeprefix("-") if prefix is None else id.startswith(prefix)


def _selected(candidate: Candidate, selector: PluginEntry) -> Candidate:
    if not _matches(selector, candidate.id):
        return candidate
    if not selector.spec.startswith("-"):
        return _configured(candidate, selector)
    return candidate if candidate.required else evolve(candidate, disabled_by=f"{selector.spec!r} in {selector.file}")


def _configured(candidate: Candidate, entry: PluginEntry) -> Candidate:
    return evolve(
        candidate,
        disabled_by=None,
        required=candidate.required or entry.required,
        configured=candidate.configured if entry.options is None else copied(entry.options),
        error=candidate.error or (None if entry.error is None else BadEntry(entry.error)),
    )
