"""The `patch` tool: adds, changes, moves and deletes files in one call. `syntax` reads it, and `hunks` applies it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated

from attrs import frozen
from msgspec import Meta

from plugscope.kernel import real
from plugscope_api import Access, Context, LocationRef, Plugin, StepContext, Tool, ToolCall, ToolError, ToolSpec

from ..files import explained, is_binary, is_utf8, locate, read_whole, require_size, rewrite
from .hunks import apply
from .syntax import Section, parse

_DESCRIPTION = """\
Add, change, move and delete files. If any part of the patch does not fit, no file is changed.

*** Begin Patch
*** Add File: notes.txt
+Every line of a new file begins with a plus.
*** Update File: src/old.py
*** Move to: src/new.py
@@ def total():
     items = load()
-    return len(items)
+    return sum(items)
*** Delete File: unused.txt
*** End Patch

`Move to` is optional. Each hunk begins with `@@`, which may quote a line above it. Give enough unchanged lines, each \
after a space, to tell its place from any other, and put hunks in the order of the file."""


@frozen
class Patch:
    patchText: Annotated[str, Meta(description="The whole patch")]


@Plugin.define("plugscope.tool.patch")
async def plugin(ctx: Context) -> None:
    """Adds the `patch` tool, and lists it for the models that know its format."""
    if not ctx.location.has_directory:
        return

    def patch(input: Patch, call: ToolCall) -> str:
        plan = _Plan(ctx.location, call)
        lines = [*map(plan.add, parse(input.patchText))]
        return "\n".join(("Changed these files:", *lines, *plan.carry_out()))

    tool = Tool(
        name="patch",
        description=_DESCRIPTION,
        input=Patch,
        execute=patch,
        action="edit",
        resources=lambda input: _accesses(ctx.location, parse(input.patchText)),
        codemode=False,
        mutates=True,
    )
    given: Sequence[ToolSpec] = ()
    others = ours = given

    def unlist(step: StepContext) -> None:
        nonlocal given, others, ours
        if not _knows_patches(step.model.model_id or step.model.id):
            if step.tools is not given:  # the same tuples each time, or what is worked out from them is not kept
                given = tuple(step.tools)
                ours = tuple(spec for spec in given if spec.description is _DESCRIPTION)
                others = tuple(spec for spec in given if spec not in ours) if ours else given
            step.tools, step.unlisted = others, (*step.unlisted, *ours) if step.unlisted else ours

    await ctx.tool.transform(lambda tools: tools.add(tool))
    await ctx.session.hook("context", unlist)


@lru_cache(256)
def _knows_patches(model: str) -> bool:
    return bool(re.search(r"gpt-(?![34]|oss)|codex", model, re.IGNORECASE))


def _accesses(here: LocationRef, sections: Sequence[Section]) -> Iterator[Path | Access]:
    for each in sections:
        yield (path := locate(here, each.path))
        if each.move_to is not None:
            yield locate(here, each.move_to)
            yield Access("read", path)  # or it could be read under its new name
        if (each.verb == "Delete" or each.move_to) and os.path.islink(path):
            yield path.parent  # it is the link that goes, and not what it leads to


class _Plan:
    """The files as a patch leaves them, worked out before any is touched."""

    def __init__(self, here: LocationRef, call: ToolCall) -> None:
        self._here = here
        self._call = call
        self._before: dict[Path, bytes] = {}
        self._after: dict[Path, bytes] = {}
        self._moved: dict[Path, Path] = {}
        self._deleted: dict[Path, None] = {}

    def add(self, section: Section) -> str:
        """Take in a section, and say what it does."""
        with explained(section.verb.lower(), section.path):
            entry = self._entry(section.path)
            if section.verb == "Delete":
                self._delete(entry)
                return f"D {section.path}"
            old = self._read(entry)
            if section.verb == "Add":
                if old and not is_utf8(old):
                    raise OSError("it exists, and is not UTF-8 text. Delete it first")
                self._write(entry, apply(b"", section.hunks, self._call))
                return f"{'A' if old is None else 'M'} {section.path}"
            if old is None:
                raise OSError("there is no such file")
            new = self._updated(old, section)
        if section.move_to is None or (target := self._entry(section.move_to)) == entry:
            self._write(entry, new)
            return f"M {section.path}"
        with explained("write", section.move_to):
            self._read(target)
            self._moved[real(target)] = self._moved.get(real(entry), real(entry))
            self._delete(entry)
            self._write(target, new)
        return f"R {section.path} -> {section.move_to}"

    def carry_out(self) -> Iterator[str]:
        """Gives notes on what could not be kept. Files are deleted last, so that a failure loses nothing."""
        done: list[Path] = []
        try:
            for path, content in self._after.items():
                with explained("write", str(path)):
                    if path in self._deleted and path.is_symlink():
                        path.unlink()
                    change = partial(self._unless_changed, path, content)
                    if lost := rewrite(path, change, self._call, create=True, like=self._moved.get(path)):
                        yield f"{path}:{lost}"
                done.append(path)
            for path in self._deleted:
                if path not in self._after and os.path.lexists(path):
                    with explained("delete", str(path)):
                        self._unlink(path)
                    done.append(path)
        except ToolError as error:
            changed = ", ".join(map(str, done)) or "no file"
            raise ToolError(f"{error}. Before that, the patch had changed {changed}.") from error

    def _entry(self, path: str) -> Path:
        """With every link followed but the last."""
        named = locate(self._here, path)
        return real(named.parent) / named.name

    def _file(self, entry: Path) -> Path:
        return entry if entry in self._deleted else real(entry)

    def _read(self, entry: Path) -> bytes | None:
        if (path := self._file(entry)) in self._after:
            return self._after[path]
        if path in self._deleted or not os.path.lexists(path):
            return None
        self._before[path] = read_whole(path)
        return self._before[path]

    def _updated(self, old: bytes, section: Section) -> bytes:
        added = "".join(text for hunk in section.hunks for mark, text in hunk.lines if mark == "+")
        if section.hunks and (is_binary(old) or not (added.isascii() or is_utf8(old))):
            raise OSError("it is binary, or text in an encoding other than UTF-8")
        try:
            return apply(old, section.hunks, self._call) if section.hunks else old
        except ValueError as error:
            raise ToolError(f"No file was changed. In {section.path}, {error}") from None

    def _write(self, entry: Path, content: bytes) -> None:
        require_size(len(content))
        self._after[self._file(entry)] = content

    def _delete(self, entry: Path) -> None:
        if self._after.pop(entry, None) is None:
            if entry in self._deleted or not os.path.lexists(entry):
                raise OSError("there is no such file")
            if entry.is_dir() and not entry.is_symlink():
                raise OSError("it is a folder")
        self._deleted[entry] = None

    def _unless_changed(self, path: Path, content: bytes, now: bytes) -> bytes:
        if now != self._before.get(path, now):
            raise OSError("something else has just changed it")
        return content

    def _unlink(self, path: Path) -> None:
        """Where the disk ignores case, a file that was moved to another case is still this one."""
        for target in self._moved:
            if str(target).lower() == str(path).lower() and os.path.samestat(target.lstat(), path.lstat()):
                path.rename(target)
                return
        path.unlink()
