"""Judges an access to a file by where its path really leads."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from attrs import frozen

from plugscope_api import Decision, Domain, LocationRef, Rule

from ..config.places import FILE_NAMES, FOLDER_NAMES
from .rulebook import DEFAULTS, Rulebook, also, strictest

EXTERNAL = "external_directory"
_CONFIG_NAMES = frozenset((*FILE_NAMES, *FOLDER_NAMES, ".git"))  # Git's config and hooks run commands too
_PROTECTED = Rule("edit", "*", "ask", "config and plugin files always ask")
_READABLE = Rule(EXTERNAL, "*", "allow", "references, skills' folders and kept tool output may be read")
_NO_FILES = Rule("*", "*", "deny", "this Location has no directory")


@frozen
class Readable:
    """A folder outside the project that may be read without asking, by its real path."""

    id: str


READABLE: Domain[Readable] = Domain("readable", Readable)


@frozen
class Paths:
    """The judge of accesses to files in one Location. All its paths are real ones."""

    location: LocationRef
    kept: Path
    """The folder of cut results."""
    readable: Callable[[], Sequence[Path]]
    protected: Sequence[Path]

    def decide(self, book: Rulebook, action: str, given: Path, *, opaque: bool = False) -> Iterator[Decision]:
        """The decisions on an access: for its action, and for `external_directory` if it leads outside."""
        joined = os.path.join(self.location.directory, given)
        path, named = os.path.realpath(joined), os.path.normpath(joined)
        resource = self._resource(path)
        if not self.location.has_directory and not (action == "read" and _within(path, self.readable())):
            yield Decision(action, str(given), "deny", _NO_FILES)
            return
        if resource is path and action != EXTERNAL:
            rule = book.rule_for(EXTERNAL, path, path, opaque=opaque)
            if action != "edit" and rule.resource == "*" and rule not in book.binding:
                # The model was told where a cut result is, so only a rule that names that folder closes it.
                rule = _READABLE if _within(path, [self.kept, *(self.readable() if rule in DEFAULTS else ())]) else rule
            yield Decision(EXTERNAL, path, rule.effect, rule)
        elif action == EXTERNAL and resource is not path:
            return
        rule = book.rule_for(action, resource, path, opaque=opaque)
        if named != path:  # a rule that names the link, such as `.env`, means what the link leads to
            rule = also(rule, book.rule_for(action, self._resource(named), named))
        if action == "edit" and (self._is_config(path) or self._is_config(named)):
            rule = strictest([rule, _PROTECTED])
        yield Decision(action, resource, rule.effect, rule)

    def reader(self, book: Rulebook) -> Callable[[os.DirEntry[str]], bool]:
        """For the files that one search comes upon. Their folder has been approved, but not where a link leads."""
        is_real = cache(lambda folder: os.path.join(os.path.realpath(folder), "") == folder)

        def may_read(entry: os.DirEntry[str]) -> bool:
            path = entry.path
            if not is_real(path.removesuffix(entry.name)) or entry.is_symlink():
                return all(each.effect == "allow" for each in self.decide(book, "read", Path(path)))
            resource = self._resource(path)
            if resource is path and book.rule_for(EXTERNAL, path, path).effect == "deny":
                return False
            return book.rule_for("read", resource, path).effect == "allow"

        return may_read

    def _resource(self, path: str) -> str:
        """Relative inside the project; outside it, `path` itself."""
        root = f"{self.location.project}".rstrip("/") + "/"
        return (path[len(root) :] or ".") if f"{path}/".startswith(root) else path

    def _is_config(self, path: str) -> bool:
        parts = self._resource(path).lower().split(os.sep)
        if _CONFIG_NAMES.intersection(parts):
            return True
        # A worktree may lie in the data folder, which does not make all its files config.
        return _within(path, [each for each in self.protected if each not in self.location.project.parents])


def _within(path: str, folders: Sequence[Path]) -> bool:
    return any(os.path.join(path, "").startswith(os.path.join(folder, "")) for folder in folders)
