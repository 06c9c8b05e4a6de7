"""Reads a file into a Document, in the V2 form and checked. A Markdown agent or command is a document too."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attrs import fields_dict

from plugscope.kernel import Mismatch, absolute, to_data
from plugscope_api import ConfigError, LocationRef

from . import jsonc, markdown
from .checking import ConfigFile, check
from .files import Files, problem
from .located import MAX_DEPTH, TOO_DEEP, CutShort, Located, Mistake, Steps, dotted, shown, strings
from .normalising import normalise
from .places import FILE_NAMES
from .records import Document

INLINE = "config="
RESTRICTIONS = ("permissions", "policies", "enabled_providers", "disabled_providers", "subagent_depth")
_MARKDOWN = (("agent", "agents"), ("mode", "mode"), ("command", "commands"))


class Reader:
    """Makes Documents of a Location's files."""

    def __init__(self, files: Files, location: LocationRef) -> None:
        self._files = files
        self._location = location

    def folders(self, folders: Iterable[tuple[Path, bool]]) -> Iterator[Document]:
        """The Documents of some config folders, each given with whether it is trusted. Raises ConfigError."""
        for folder, trusted in folders:
            for name in FILE_NAMES:
                yield from self.json(folder / name, trusted)
            yield from self._markdown(folder, trusted)

    def json(self, path: Path, trusted: bool) -> Iterator[Document]:
        """A JSON file's Document, if it exists. Raises ConfigError, rather than go on without its restrictions."""
        with _blaming(path):
            if (text := self._files.read(path, trusted)) is not None:
                self._files.protect(path)
                yield self._parsed(text, str(path), path.parent, trusted)

    def variable(self, name: str, text: str) -> Document:
        """The Document of the JSON in an environment variable. Raises ConfigError."""
        with _blaming(name):
            return self._parsed(text, name, self._location.directory, True)

    def preferences(self, path: Path) -> Document:
        """The Document of a macOS property list. Raises ConfigError."""
        import plistlib

        with _blaming(path):
            try:
                given = plistlib.loads(path.read_bytes()).items()
                text = json.dumps({key: value for key, value in given if not key.startswith(("Payload", "_"))})
            except Exception as error:  # its parsers have no one class of error
                raise Mistake(f"it cannot be read as a property list of JSON values: {error}") from None
            return self._parsed(text, str(path), path.parent, True)

    def _parsed(self, text: str, file: str, base: Path, trusted: bool) -> Document:
        def read(written: str) -> str:
            text = self._files.read(target := absolute(base, written), True)
            if text is None:
                raise Mistake("there is no such file")
            self._files.protect(target)
            return text

        return self._document(jsonc.parse(text, read if trusted else None), file, base, trusted)

    def inline(self, config: Mapping[str, Any]) -> Document:
        """The Document of an embedder's `config=`. Raises ConfigError."""
        try:
            data = to_data(config)
            if not isinstance(data, dict):
                raise Mistake("it must be a mapping")
            if any(len(steps) > MAX_DEPTH for steps, _ in strings(data)):
                raise Mistake(TOO_DEEP)
            return self._document(data, INLINE, self._location.directory, True)
        except (Mistake, Mismatch, RecursionError) as mistake:
            raise ConfigError(problem(str(mistake), INLINE, error=True)) from None

    def _markdown(self, folder: Path, trusted: bool) -> Iterator[Document]:
        """A config folder's agents and commands. Raises ConfigError if an agent's file may be half written."""
        first: dict[tuple[str, str], str] = {}
        for name, section in _MARKDOWN:
            for root in (folder / name, folder / f"{name}s"):
                for path in self._files.walk(root, trusted):
                    if path.suffix.lower() == ".md" and not path.is_dir():
                        entry = self._entry(section, path.relative_to(root).with_suffix("").as_posix(), path, trusted)
                        for key, id in ((key, id) for key, named in entry.data.items() for id in named):
                            self._files.report_namesake(id, path, first.setdefault((key, id), entry.file))
                        yield entry

    def _entry(self, section: str, id: str, path: Path, trusted: bool) -> Document:
        text = name = None
        try:
            if (text := self._files.read(path, trusted)) is None:
                return Document(str(path), path.parent, trusted)
            self._files.protect(path)
            markdown.require_begun(text)
            matter, body = markdown.split(text)
            if not isinstance(given := matter.pop("name", id), str) or not given:
                raise Mistake("name must be text")
            name = given
            if body or section == "commands":
                matter["template" if section == "commands" else "system"] = body
            return self._document({section: {name: matter}}, str(path), path.parent, trusted)
        except Mistake as mistake:
            if isinstance(mistake, CutShort) and section != "commands":  # its `name` may yet be any agent's
                raise ConfigError(problem(str(mistake), path, mistake.where, error=True)) from None
            id = name or markdown.name_in(text or "") or id
            self._files.report(f"{mistake} ({id} is left out)", path, mistake.where, error=True)
            return Document(str(path), path.parent, trusted, {}, [] if section == "commands" else [id])

    def _document(self, written: dict[str, Any], file: str, base: Path, trusted: bool) -> Document:
        document = Document(file, base, trusted, normalise(written))
        if document.data:
            self._set_aside_unresolved(document)
            if unused := check(document.data):
                self._files.report(f"not used: {', '.join(unused)}", file)
            self._make_absolute(document)
        return document

    def _set_aside_unresolved(self, document: Document) -> None:
        """A placeholder that cannot be filled costs only the entry that holds it."""
        used = {key: value for key, value in document.data.items() if key in fields_dict(ConfigFile)}
        for steps, string in strings(used):
            if not string and "{file:" in shown(string) and {*steps} & {*RESTRICTIONS} and isinstance(string, Located):
                string.unresolved = f"{shown(string)} is empty, so it may be half written"
        found = [(steps, w) for steps, w in strings(used) if isinstance(w, Located) and w.unresolved]
        entries = {_entry_of(steps, document.trusted): (steps, string) for steps, string in reversed(found)}
        for entry, (steps, string) in entries.items():  # from the end, so that indexes stay good
            reason, section = f"{dotted(steps)}: {string.unresolved}", steps[0]
            if section == "plugins" and len(entry) == 2 and isinstance(entry[1], int):
                document.unusable_plugins[entry[1]] = reason
                continue
            if document.trusted and section in RESTRICTIONS:
                raise Mistake(reason, string)
            try:
                holder: Any = document.data
                for step in entry[:-1]:
                    holder = holder[step]
                del holder[entry[-1]]
            except LookupError:
                continue  # it went with a larger entry
            if not document.trusted:
                self._files.hold_back(reason, document.file, string)
                continue
            # People list more providers than they have keys for, so that is an error only when one is used.
            needed = section in ("agents", "commands", "mcp", "model", "default_agent", "shell", "websearch")
            self._files.report(f"{reason}, so {dotted(entry)} is left out", document.file, string, error=needed)
            if section == "providers":
                document.unusable_providers[str(entry[-1])] = f"{document.file}: {reason}"
            elif section == "agents":
                document.unusable_agents.append(str(entry[-1]))
            elif entry[:-1] == ("mcp", "servers"):
                holder[entry[-1]] = {"disabled": True}

    def _make_absolute(self, document: Document) -> None:
        data, location = document.data, self._location
        for holders, key, base in (
            (data.get("references", {}).values(), "path", document.base),
            (data.get("mcp", {}).get("servers", {}).values(), "cwd", location.directory),
            ([data.get("worktree", {})], "directory", location.project),
        ):
            for holder in holders:
                if key in holder:
                    holder[key] = Located.like(holder[key], str(absolute(base, holder[key])))


@contextmanager
def _blaming(file: object) -> Iterator[None]:
    try:
        yield
    except Mistake as mistake:
        raise ConfigError(problem(str(mistake), file, mistake.where, error=True)) from None


def _entry_of(steps: Steps, trusted: bool) -> Steps:
    match steps:
        case ("agents", _, "permissions", _, *_) if not trusted:
            return steps[:4]
        case ("agents", _, _, *_) if not trusted:  # an untrusted project still gives its agents
            return steps[:3]
        case ("mcp", "servers", *_):
            return steps[:3]
        case ("websearch", *_):
            return steps[:1]
    return steps[:2]
