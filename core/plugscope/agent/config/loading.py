"""Finds a Location's config files, in order of precedence, and makes one Config of them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from plugscope.kernel import PluginEntry, Seen, absolute
from plugscope_api import LocationRef

from ..settings import HostSettings
from .checking import structure
from .documents import Reader
from .files import Files
from .located import nearest, plain, shown
from .merging import merge
from .plugins import entry_of, folder_of, shared_modules
from .records import DEFAULT_AGENT, Config, Document
from .texts import Place, find_instructions, find_skills
from .trust import Restriction, record_of

NAMES = ("opencode", "plugscope")
FILE_NAMES = tuple(f"{name}.{suffix}" for name in NAMES for suffix in ("json", "jsonc"))
FOLDER_NAMES = tuple(f".{name}" for name in NAMES)
_RESOLVED = ("plugins", "skills", "instructions")


def load_config(
    location: LocationRef, settings: HostSettings, inline: Sequence[Mapping[str, Any]], trust: bool | None, seen: Seen
) -> Config:
    """A Location's Config. It blocks, so call it in a thread. `inline` is the embedder's own, which comes last."""
    return Loading(location, settings, inline, trust, seen).config()


def user_folders() -> list[Path]:
    """The user's own config folders, lowest precedence first."""
    base = os.environ.get("XDG_CONFIG_HOME", "")
    return [(Path(base) if os.path.isabs(base) else Path.home() / ".config") / name for name in NAMES]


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
        self._location = location
        self._settings = settings
        self._files = files = Files(seen, location.project)
        self._trusted = trusted = (
            os.path.exists(seen.note(record_of(location.project, settings))) if trust is None else trust
        )
        upward = (location.directory, *location.directory.parents)
        self._levels = upward[upward.index(location.project) :: -1]
        """From the project's root down to the directory."""
        self._user = [(f, True) for f in user_folders() if settings.user_config and files.reaches(f, True)]
        nested = (level / name for level in self._levels for name in FOLDER_NAMES)
        self._nested = [(folder, trusted) for folder in nested if files.reaches(folder, trusted)]
        self.documents: list[Document] = []
        self._merged: dict[str, Any] = {}
        users: dict[str, Any] = {}
        for document in self._read(inline):
            if document.trusted:
                users = merge(users, document.data)
            else:
                Restriction(document, users, files, location.directory).apply()
            _sign_rules(document)
            self.documents.append(document)
            self._merged = merge(self._merged, document.data)
        # Other files may define such an agent too. It must not load without its limits, nor another take its place.
        if unusable := {id: {"disabled": True} for document in self.documents for id in document.unusable_agents}:
            default = {"default_agent": DEFAULT_AGENT} if DEFAULT_AGENT in unusable else {}
            self._merged = merge(default | self._merged, {"agents": unusable})

    def _read(self, inline: Sequence[Mapping[str, Any]]) -> Iterator[Document]:
        reader = Reader(self._files, self._location)
        levels = [(level, self._trusted) for level in self._levels]
        for places, has_markdown in ((self._user, True), (levels, False), (self._nested, True)):
            for folder, trusted in places:
                for name in FILE_NAMES:
                    yield from reader.json(folder / name, trusted)
                if has_markdown:
                    yield from reader.markdown(folder, trusted)
        yield from map(reader.inline, inline)

    def config(self) -> Config:
        """The Config that the files come to."""
        files, folders = self._files, (*self._user, *self._nested)
        plugins = tuple(entry for document in self.documents for entry in _plugins(document))
        plugin_folders = tuple(
            folder_of(f / name, trusted, files.seen) for f, trusted in folders for name in ("plugin", "plugins")
        )
        skills = find_skills(files, self._skill_roots())
        levels = ((level, self._trusted) for level in self._levels)
        instructions = find_instructions(files, (*self._user, *levels), self._listed_instructions())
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
        unusable = {name: why for document in self.documents for name, why in document.unusable_providers.items()}
        return Config(
            **structure({key: value for key, value in self._merged.items() if key not in _RESOLVED}),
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

    def _skill_roots(self) -> Iterator[Place]:
        homes = {Path.home(): True} if self._settings.user_config else {}
        homes |= {level: self._trusted for level in self._levels if level not in homes}
        for home, trusted in homes.items():
            yield from ((home / name / "skills", trusted) for name in (".claude", ".agents"))
        for folder, trusted in (*self._user, *self._nested):
            yield from ((folder / name, trusted) for name in ("skill", "skills"))
        for document, written, trusted in self._listed("skills"):
            root = absolute(self._location.directory, written)
            if not os.path.isdir(self._files.seen.note(root)):
                self._files.report(f"skills: there is no folder {shown(written)!r}", document.file, written)
            yield root, trusted

    def _listed_instructions(self) -> Iterator[Place]:
        for document, written, trusted in self._listed("instructions"):
            paths = [path for level in self._levels for path in self._files.glob(level, written, trusted)]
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


def _plugins(document: Document) -> Iterator[PluginEntry]:
    for index, item in enumerate(plain(document.data.get("plugins", []))):
        options, required = item.get("options"), item.get("required", False)
        error = document.unusable_plugins.get(index)
        entry = PluginEntry(item["package"], document.base, document.file, document.trusted, options, required, error)
        yield entry_of(entry)


def _sign_rules(document: Document) -> None:
    for holder in (document.data, *document.data.get("agents", {}).values()):
        for rule in holder.get("permissions", ()):
            place = nearest(rule, ["effect"])
            rule["source"] = f"{document.file}:{place.line}" if place else document.file
            rule["trusted"] = document.trusted
