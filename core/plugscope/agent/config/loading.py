"""Finds a Location's config files, in order of precedence, and makes one Config of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any

from attrs import evolve

from plugscope.kernel import PluginEntry, Seen, absolute, find_location, installed, real
from plugscope_api import LocationRef

from ..settings import HostSettings
from .above import config_paths, read_above
from .checking import structure
from .documents import Reader
from .files import Files
from .located import nearest, shown
from .merging import merge
from .places import FILE_NAMES, FOLDER_NAMES, Places
from .plugins import entries_of, folder_of, shared_modules
from .policies import LAST_WORD
from .records import BUILT_IN_AGENTS, DEFAULT_AGENT, Config, Document
from .texts import Place, find_instructions, find_skills
from .trust import Restriction, record_of

_RESOLVED = ("plugins", "skills", "instructions")


def load_config(
    location: LocationRef,
    settings: HostSettings,
    inline: Sequence[Mapping[str, Any]],
    trust: bool | None,
    seen: Seen,
    own_files: bool = True,
) -> Config:
    """A Location's Config. It blocks, so call it in a thread. The arguments are those of a ConfigRequest."""
    settings = settings if own_files else evolve(settings, project_config=False)
    return Loading(location, settings, inline, trust, seen).config()


class Loading:
    """One look at the files. Raises ConfigError."""

    def __init__(
        self,
        location: LocationRef,
        settings: HostSettings,
        inline: Sequence[Mapping[str, Any]],
        trust: bool | None,
        seen: Seen,
    ) -> None:
        self._settings = settings
        self._places = places = Places(location, settings)
        record = record_of(location.project, settings)
        self._trusted = trusted = os.path.exists(seen.note(record)) if trust is None else trust
        if not location.has_directory:  # only for what `config=` names by a relative path
            location = LocationRef(settings.home, project=settings.home)
        self._location = location
        self._files = files = Files(seen, location.project)
        above = [folder for folder in places.above if folder not in places.user and config_paths(folder)]
        trusted_above = [f for f in above if trust is not False and self._is_trusted(f)]
        self._levels = [*((folder, True) for folder in trusted_above), *((level, trusted) for level in places.levels)]
        self._user = self._existing((folder, True) for folder in places.user)
        self._nested = self._existing((level / name, own) for level, own in self._levels for name in FOLDER_NAMES)
        self._managed = self._existing((folder, True) for folder in places.managed)
        self._reader = Reader(files, location)

        before, after = [*self._read_user()], [*self._read_project(), *self._read_last(inline)]
        users: dict[str, Any] = reduce(merge, (each.data for each in (*before, *after) if each.trusted), {})
        for document in after:
            if not document.trusted:
                Restriction(document, users, files, location.directory).apply()
        agents = {*BUILT_IN_AGENTS, *(id for each in (*before, *after) for id in each.data.get("agents", ()))}
        limits = [read_above(each, location, files, users, agents) for each in above if each not in trusted_above]
        self.documents = [*before, *chain(*limits), *after]
        for document in self.documents:
            _sign(document)
        self._merged: dict[str, Any] = reduce(merge, (each.data for each in self.documents), {})
        # Other files may define such an agent too. It must not load without its limits, nor another take its place.
        if unusable := {id: {"disabled": True} for document in self.documents for id in document.unusable_agents}:
            default = {"default_agent": DEFAULT_AGENT} if DEFAULT_AGENT in unusable else {}
            self._merged = merge(default | self._merged, {"agents": unusable})

    def _is_trusted(self, folder: Path) -> bool:
        return os.path.exists(self._files.seen.note(record_of(find_location(folder, None).project, self._settings)))

    def _existing(self, folders: Iterable[Place]) -> list[Place]:
        return [(folder, trusted) for folder, trusted in folders if self._files.reaches(folder, trusted)]

    def _read_user(self) -> Iterator[Document]:
        yield from self._reader.folders(self._user)
        for folder in self._places.replaced:
            if os.path.isdir(folder) and real(folder) not in map(real, self._places.user):
                self._files.report("not read, since OPENCODE_CONFIG_DIR takes its place", folder)
        if named := self._places.variables.get("OPENCODE_CONFIG"):
            if not self._files.reaches(path := absolute(Path.cwd(), named), True):
                self._files.report("OPENCODE_CONFIG names it, but there is no such file", path, error=True)
            self._files.protect(path)
            yield from self._reader.json(path, True)

    def _read_project(self) -> Iterator[Document]:
        for level, trusted in self._levels:
            for name in FILE_NAMES if level not in self._places.user else ():
                yield from self._reader.json(level / name, trusted)
        yield from self._reader.folders(self._nested)

    def _read_last(self, inline: Sequence[Mapping[str, Any]]) -> Iterator[Document]:
        for name, form in (("OPENCODE_CONFIG_CONTENT", "{}"), ("OPENCODE_PERMISSION", '{{"permission": {}}}')):
            if text := self._places.variables.get(name, "").strip():
                yield self._reader.variable(name, form.format(text))
        yield from map(self._reader.inline, inline)
        yield from self._reader.folders(self._managed)
        if path := next((path for path in self._places.preferences if self._files.reaches(path, True)), None):
            yield self._reader.preferences(path)

    def config(self) -> Config:
        """The Config that the files come to."""
        files, folders = self._files, (*self._user, *self._nested, *self._managed)
        values = structure({key: value for key, value in self._merged.items() if key not in _RESOLVED})
        policies = values.get("policies", ())
        plugins = tuple(entry for document in self.documents for entry in entries_of(document, policies, files))
        if policies:  # or a selector could lift them
            plugins += (PluginEntry(LAST_WORD, self._location.directory, policies[0].source, True, required=True),)
        plugin_folders = tuple(
            folder_of(folder / name, trusted, policies, files.seen)
            for folder, trusted in folders
            for name in ("plugin", "plugins")
        )
        skills = find_skills(files, self._skill_roots(folders))
        instructions = find_instructions(
            files, (*self._user, *self._levels), self._places.instructions, self._listed_instructions()
        )
        discovered = (path for folder in plugin_folders for path in files.seen.entries(folder.path))
        for path in (*(folder for folder, _ in folders), *discovered, *filter(None, (entry.path for entry in plugins))):
            files.protect(path)
        for path in shared_modules(plugins, plugin_folders, files.seen):
            files.protect(path)
        for folder in (
            f / name for f, trusted in folders for name in ("tool", "tools") if files.reaches(f / name, trusted)
        ):
            if scripts := [path.name for path in files.seen.entries(folder) if path.suffix in (".ts", ".js")]:
                files.report(f"JavaScript and TypeScript tools cannot run here: {', '.join(scripts)}", folder)
        if values.get("codemode") and not installed("pydantic_monty"):
            file = next(document.file for document in reversed(self.documents) if "codemode" in document.data)
            files.report('Code Mode needs the `codemode` extra: pip install ".[codemode]"', file, error=True)
        unusable = {name: why for document in self.documents for name, why in document.unusable_providers.items()}
        return Config(
            **values,
            trusted=self._trusted,
            plugins=plugins,
            plugin_folders=plugin_folders,
            skills=tuple(skill for skill, _ in skills),
            instructions=instructions,
            problems=tuple(files.problems),
            unusable_providers=unusable,
            protected=tuple(files.protected),
            documents=tuple(self.documents),
            skill_files={skill.id: path for skill, path in skills},
        )

    def _skill_roots(self, folders: Sequence[Place]) -> Iterator[Place]:
        homes = {Path.home(): True} if self._settings.user_config else {}
        homes |= {level: trusted for level, trusted in self._levels if level not in homes}
        for home, trusted in homes.items():
            yield from ((home / name / "skills", trusted) for name in self._places.skill_homes)
        for folder, trusted in folders:
            yield from ((folder / name, trusted) for name in ("skill", "skills"))
        for document, written, trusted in self._listed("skills"):
            root = absolute(self._location.directory, written)
            if not os.path.isdir(self._files.seen.note(root)):
                self._files.report(f"skills: there is no folder {shown(written)!r}", document.file, written)
            yield root, trusted

    def _listed_instructions(self) -> Iterator[Place]:
        for document, written, trusted in self._listed("instructions"):
            bases = self._places.levels or [self._location.directory]
            paths = [path for level in bases for path in self._files.glob(level, written, trusted)]
            if not paths:
                self._files.report(f"instructions: no file matches {shown(written)!r}", document.file, written)
            yield from ((path, trusted) for path in paths)

    def _listed(self, key: str) -> Iterator[tuple[Document, str, bool]]:
        for document in self.documents:
            for written in document.data.get(key, ()):
                if written.startswith(("http://", "https://")):
                    self._files.report(f"{key}: URLs are not supported. Save it to a file.", document.file, written)
                    continue
                # Whoever names `docs/rules.md`, it is the project that decides where that leads.
                own = absolute(self._location.directory, written).is_relative_to(self._location.project)
                yield document, written, document.trusted and (self._trusted or not own)


def _sign(document: Document) -> None:
    for policy in document.data.get("policies", ()):
        policy["source"] = document.file
    for holder in (document.data, *document.data.get("agents", {}).values()):
        for rule in holder.get("permissions", ()):
            place = nearest(rule, ["effect"])
            rule["source"] = f"{document.file}:{place.line}" if place else document.file
            rule["trusted"] = document.trusted
