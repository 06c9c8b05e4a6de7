"""The files that a command's arguments seem to name. Only a rule that singles one out binds: see `Access.basis`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Literal

from plugscope_api import Access

from .words import Word

MAX_MATCHES = 200
"""Of a glob that matches more, it is only known that it might name anything."""

_WRITERS = {"chmod", "chown", "cp", "install", "ln", "mkdir", "mv", "rm", "rmdir", "tee", "touch", "truncate", "unlink"}
_READERS = {"base64", "cat", "cmp", "diff", "head", "less", "ls", "more", "nl", "od", "stat", "tac", "tail", "wc"}
_SEARCHERS = {"awk", "egrep", "fgrep", "grep", "jq", "rg", "sed"}
"""Their first operand is a pattern or a script, and the rest are files."""
_NO_FILES = {"basename", "cd", "dirname", "echo", "export", "printf"}
_HARMLESS = re.compile(r"/dev/(null|zero|u?random|std(in|out|err))")


def operands(program: Sequence[Word], folders: Sequence[Path]) -> Iterator[Access]:
    """`program` is a command without its assignments, and `folders` are those that it may run in."""
    name, is_script = os.path.basename(program[0].value), True
    if name in _NO_FILES:
        return
    for word in program[1:]:
        is_option = word.value.startswith("-")
        is_file = not is_option and (name in _READERS or name in _WRITERS or (name in _SEARCHERS and not is_script))
        is_script &= is_option
        basis: Literal["inferred", "guessed"] = "inferred" if is_file else "guessed"
        paths = [*islice(_paths(word, folders, certain=is_file), MAX_MATCHES + 1)]
        if is_file and (None in paths or len(paths) > MAX_MATCHES):
            yield from unknown_files(word.text, writes=name in _WRITERS)
        for path in filter(None, paths):
            yield Access("read", path, basis=basis)
            if name in _WRITERS or (name == "sed" and any(each.value.startswith(("-i", "--in")) for each in program)):
                yield Access("edit", path, basis="guessed")  # it may be only what is copied


def unknown_files(text: str, *, writes: bool) -> list[Access]:
    """For text that might name any file."""
    actions = ("external_directory", "read", "edit") if writes else ("external_directory", "read")
    return [Access(action, text, resembles=_anything, basis="guessed") for action in actions]


def _paths(word: Word, folders: Sequence[Path], *, certain: bool) -> Iterator[Path | None]:
    """None stands for one that cannot be told. Unless it is `certain` to be a file, a word has to look like one."""
    text = re.sub(r"^\$(HOME\b|\{HOME\})", "~", word.value) if not word.literal else word.value
    if not certain:
        text = re.sub(r"^(?:[\w-]+=|-\w(?=[/~.]))?@?", "", text)  # --file=x, if=x, -o/x, @x
    if not text or "\n" in text or len(text) > 4096 or _HARMLESS.fullmatch(text):
        return
    above, pattern = os.path.split(text := os.path.expanduser(text))
    is_glob = not word.literal and bool(re.search(r"[*?\[]", text))
    if not word.literal and ("$" in text or re.search(r"[*?\[]", above)):
        yield None
        # The folder before the part that varies is known all the same.
        text, is_glob = re.split(r"[$*?\[]", text)[0].rpartition("/")[0], False
    for folder in folders if text else ():
        if is_glob:
            yield from _matching(folder / above, pattern)
        elif certain or os.path.lexists(folder / text) or _could_be_made(folder, text):
            yield folder / text


def _could_be_made(folder: Path, text: str) -> bool:
    """`/tmp/new` is a path, and `/api/` a pattern."""
    above = os.path.dirname(text.rstrip("/"))
    return bool(above.strip("/")) and os.path.isdir(folder / above)


def _matching(folder: Path, pattern: str) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if fnmatchcase(entry.name, pattern.replace("[^", "[!")) and (entry.name[0] != "." or pattern[0] == "."):
                yield Path(entry.path)


def _anything(pattern: str) -> bool:
    return True
