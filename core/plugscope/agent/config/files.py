"""Files: every read of the disk, within the limits and the trust that apply, and all that is to be said of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import filterfalse
from pathlib import Path

from attrs import evolve

from plugscope.kernel import Seen, absolute, real
from plugscope_api import Problem, ToolError

from ..globs import FOLDER, Ignores, is_ignored, load_ignores
from .located import CutShort, Located, Mistake
from .patterns import DOTENV, matches

MAX_FILE_BYTES = 2 * 1024 * 1024
MAX_ENTRIES = 100_000
MAX_LINKS = 2000
"""Both are for all the folders that are searched. A few links to folders can make any number of ways through them."""
MAX_FOLDER_DEPTH = 32
MAX_PATH_PARTS = 5000
"""In all the paths that an untrusted project names. Each part may be a link, so each is looked up."""


class Files:
    """One look at a project's files. It gathers the `problems`, and the paths that are `protected` from edits."""

    def __init__(self, seen: Seen, project: Path) -> None:
        self.seen = seen
        self.project = project
        self.problems: dict[Problem, None] = {}
        self.protected: dict[Path, None] = {}
        self._ignores: dict[Path, tuple[Ignores, ...]] = {}
        self._entries = 0
        self._links = 0
        self._path_parts = 0

    def report(self, message: str, file: object, where: object = None, *, error: bool = False) -> None:
        """Note a problem."""
        self.problems[problem(message, file, where, error=error)] = None

    def hold_back(self, what: str, file: object, where: object = None) -> None:
        """Note what an untrusted project was not allowed."""
        held = problem(f"held back until the project is trusted: {what}", file, where, error=False)
        self.problems[evolve(held, held_back=True)] = None

    def report_namesake(self, id: str, path: Path, first: str | Path) -> None:
        """Note that a file overrides the `first` one with its id in its own folder, where that is seldom meant."""
        if path is not first and real(path) != real(Path(first)):
            self.report(f"{id!r} is also the id of {first}, which this overrides. Rename one.", path, error=True)

    def protect(self, path: Path) -> None:
        """Note a path that config or code comes from."""
        self.protected[self.seen.real(path)] = None

    def affords(self, paths: Sequence[str], what: str, file: object, where: object) -> bool:
        """Whether an untrusted project may have these paths checked too. If not, `what` is to be left out."""
        parts = self._path_parts + sum(path.count("/") + 1 for path in paths)
        if parts > MAX_PATH_PARTS:
            limit = f"an untrusted project's paths may hold {MAX_PATH_PARTS:,} file and folder names in all"
            self.report(f"{what} is left out: {limit}. Name fewer, or trust the project.", file, where, error=True)
            return False
        self._path_parts = parts
        return True

    def confined(self, path: Path) -> bool:
        """Whether a path leads to something that an untrusted project may have read: its own, and no secrets."""
        target = real(path)
        if not target.is_relative_to(self.project) or ".git" in target.relative_to(self.project).parts:
            return False
        return target.suffix in (".md", ".example") or not any(matches(pattern, target.name) for pattern in DOTENV)

    def reaches(self, path: Path, trusted: bool) -> bool:
        """Whether a path exists, and may be looked at."""
        if not os.path.lexists(self.seen.note(path)):
            return False
        if not trusted and not self.confined(path):
            self.hold_back("it leads outside the project, or to secrets", path)
            return False
        return True

    def read(self, path: Path, trusted: bool) -> str | None:
        """A file's text, or None if it is missing or held back. Raises Mistake."""
        if not self.reaches(path, trusted):
            return None
        try:
            if not path.is_file():  # opening a pipe would never end
                raise Mistake("it is not a file, or is a link to nothing")
            if path.stat().st_size > MAX_FILE_BYTES:
                raise Mistake(f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB")
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            kind = CutShort if error.reason == "unexpected end of data" else Mistake
            raise kind("the file is not UTF-8. Save it in that encoding.", Located.at("", line, 1)) from None
        except OSError as error:
            raise Mistake(f"the file cannot be read: {error.strerror}") from None

    def walk(
        self, folder: Path, trusted: bool, depth: int = MAX_FOLDER_DEPTH, skip: Callable[[Path], bool] | None = None
    ) -> Iterator[Path]:
        """All that is in a folder, and in those up to `depth` below it, in order. Links are followed, but not round."""
        stack: list[tuple[Path, tuple[Path, ...]]] = [(folder, ())]
        while stack:
            current, above = stack.pop()
            if not self.reaches(current, trusted) or (here := self.seen.real(current)) in above:
                continue
            self._links += os.path.islink(current)
            if self._entries > MAX_ENTRIES or self._links > MAX_LINKS:
                limit = f"{MAX_ENTRIES:,} entries or {MAX_LINKS:,} links to folders"
                self.report(f"the search stopped here, at the limit of {limit}", folder, error=True)
                return
            if os.path.isdir(current) and not os.access(current, os.R_OK | os.X_OK):
                self.report("the folder cannot be read", current, error=True)
            entries = self.seen.entries(current)
            self._entries += len(entries)
            entries = [*filterfalse(skip, entries)] if skip else entries
            yield from entries
            if len(above) < depth:
                stack += ((entry, (*above, here)) for entry in reversed(entries) if os.path.isdir(entry))

    def glob(self, base: Path, pattern: str, trusted: bool) -> list[Path]:
        """The files that match a pattern, in which `**` is any number of folders that Git does not ignore."""
        paths, parts = [base], Path(os.path.expanduser(pattern)).parts
        for position, part in enumerate(parts, 1):
            if part == "**":
                skip = self._is_ignored_folder
                below = [found for path in _outermost(paths) for found in self.walk(path, trusted, skip=skip)]
                paths = [*dict.fromkeys((*paths, *(below if position == len(parts) else filter(os.path.isdir, below))))]
            elif {*part} & {*"*?["}:
                listed = (found for path in paths for found in self.walk(path, trusted, 0))
                paths = [found for found in listed if found.name == part or fnmatchcase(found.name, part)]
            else:
                paths = [*dict.fromkeys(absolute(path, os.path.join(".", part)) for path in paths)]
        return [path for path in paths if os.path.isfile(self.seen.note(path))]

    def _is_ignored_folder(self, path: Path) -> bool:
        return os.path.isdir(path) and is_ignored(f"{path}{FOLDER}", self._ignores_in(path.parent))

    def _ignores_in(self, folder: Path) -> tuple[Ignores, ...]:
        """The ignore files from a folder of the project's up to its root."""
        if folder not in self._ignores and folder.is_relative_to(self.project):
            own: tuple[Ignores, ...] = ()
            if os.path.isfile(file := folder / ".gitignore"):
                with suppress(ToolError):  # one that cannot be used ignores nothing
                    own = load_ignores(os.path.join(folder, ""), self.seen.note(file).name)
            self._ignores[folder] = own if folder == self.project else own + self._ignores_in(folder.parent)
        return self._ignores.get(folder, ())


def _outermost(paths: Sequence[Path]) -> list[Path]:
    known = {*paths}
    return [path for path in paths if known.isdisjoint(path.parents)]


def problem(message: str, file: object, where: object = None, *, error: bool) -> Problem:
    """A Problem in a file, at the place of `where` if that is Located."""
    place = Located.like(where, "")
    return Problem(message, str(file), place.line, place.column, error)
