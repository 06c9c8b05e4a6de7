"""The files that a command's arguments seem to name. Only a rule that singles one out binds: see `Access.basis`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from plugscope_api import Access

from .words import Word

MAX_LOOKS = 10_000
MAX_FILES = 2000
"""Of a script that takes more looks at the disk, or names more files, it is only known that it might name any."""

_WRITERS = {"chmod", "chown", "cp", "install", "ln", "mkdir", "mv", "rm", "rmdir", "tee", "touch", "truncate", "unlink"}
_READERS = {"base64", "cat", "cmp", "diff", "head", "less", "ls", "more", "nl", "od", "stat", "tac", "tail", "wc"}
_SEARCHERS = {"awk", "egrep", "fgrep", "grep", "jq", "rg", "sed"}
"""Their first operand is a pattern or a script, and the rest are files."""
_NO_FILES = {"basename", "cd", "dirname", "echo", "export", "printf"}
_HARMLESS = re.compile(r"/dev/(null|zero|u?random|std(in|out|err))")


class Operands:
    """Gathers the files that a script's commands name."""

    def __init__(self, script: str) -> None:
        self._script = script
        self._found: list[Access] = []
        self._looks = 0

    def add(self, program: Sequence[Word], folders: Sequence[Path]) -> None:
        """`program` is a command without its assignments, and `folders` are those that it may run in."""
        name, is_script = os.path.basename(program[0].value), True
        writes = name in _WRITERS or (name == "sed" and any(each.value.startswith(("-i", "--in")) for each in program))
        for word in () if name in _NO_FILES else program[1:]:
            is_option = word.value.startswith("-")
            is_file = not is_option and (name in _READERS or name in _WRITERS or (name in _SEARCHERS and not is_script))
            is_script &= is_option
            for path in self._paths(word, folders, certain=is_file):
                if path is not None:
                    self._found.append(Access("read", path, basis="inferred" if is_file else "guessed"))
                    self._found += [Access("edit", path, basis="guessed")] * writes  # it may be only what is copied
                elif is_file:
                    self._found += _any_file(word.text, writes=writes)

    def accesses(self) -> list[Access]:
        """All that were found."""
        whole = self._looks <= MAX_LOOKS and len(self._found) <= MAX_FILES
        return self._found[:MAX_FILES] + ([] if whole else _any_file(self._script, writes=True))

    def _paths(self, word: Word, folders: Sequence[Path], *, certain: bool) -> Iterator[Path | None]:
        """None stands for one that cannot be told. Unless it is `certain` to be a file, a word has to look like one."""
        text = word.value if word.literal else re.sub(r"^\$(HOME\b|\{HOME\})", "~", word.value)
        if not certain:
            text = re.sub(r"^(?:[\w-]+=|-\w(?=[/~.]))?@?", "", text)  # --file=x, if=x, -o/x, @x
        if "\n" in text or len(text) > 4096 or _HARMLESS.fullmatch(text):
            return
        above, pattern = os.path.split(text := os.path.expanduser(text))
        is_glob = not word.literal and bool(re.search(r"[*?\[]", text))
        if not word.literal and ("$" in text or re.search(r"[*?\[]", above)):
            yield None
            # The folder before the part that varies is known all the same.
            text, is_glob = re.split(r"[$*?\[]", text)[0].rpartition("/")[0], False
        for folder in folders:
            if not (text and self._may_look()):
                return
            if is_glob:
                yield from self._matching(folder / above, pattern.replace("[^", "[!"))
            elif certain or os.path.lexists(folder / text) or _could_be_made(folder, text):
                yield folder / text

    def _matching(self, folder: Path, pattern: str) -> Iterator[Path]:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in takewhile(lambda _: self._may_look(), entries):
                if fnmatchcase(entry.name, pattern) and (entry.name[0] != "." or pattern[0] == "."):
                    yield Path(entry.path)

    def _may_look(self) -> bool:
        self._looks += 1
        return self._looks <= MAX_LOOKS


def _could_be_made(folder: Path, text: str) -> bool:
    """`/tmp/new` is a path, and `/api/` a pattern."""
    above = os.path.dirname(text.rstrip("/"))
    return bool(above.strip("/")) and os.path.isdir(folder / above)


def _any_file(text: str, *, writes: bool) -> list[Access]:
    actions = ("external_directory", "read", "edit") if writes else ("external_directory", "read")
    return [Access(action, text, resembles=_anything, basis="guessed") for action in actions]


def _anything(pattern: str) -> bool:
    return True
