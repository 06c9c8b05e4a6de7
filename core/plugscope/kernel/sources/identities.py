"""Each source's id, and whether it is required, for when it cannot be imported: a broken guard must still block."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from plugscope.log import logger
from plugscope_api import Plugin

from ..paths import folder_name
from .snapshot import Snapshot

_DEFINE = re.compile(r"""Plugin\.define\(\s*(?:id\s*=\s*)?(?:["']([^"'\s]+)["'])?([^@]{0,2000}?)(?=\bdef |@|\Z)""")
_REQUIRED = re.compile(r"\brequired\s*=\s*True|\brequired\s*(=\s*(T\w*)?)?\s*\Z")


class Identity(NamedTuple):
    id: str | None
    required: bool


class Identities:
    """What the last good import of each source showed. Of the required ones, a folder keeps it for the next run."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._known: dict[str, Identity] = {}

    async def remember(self, source: str | Path, plugin: Plugin[Any]) -> None:
        """`source` is a path or an installed name."""
        identity = Identity(plugin.id, plugin.required)
        if self._known.get(os.fspath(source)) == identity:
            return
        self._known[os.fspath(source)] = identity
        if (record := self._record(source)) is None:
            return
        if not plugin.required:
            with suppress(OSError):
                await record.unlink()
            return
        try:
            await record.parent.mkdir(parents=True, exist_ok=True)
            await record.write_text(plugin.id, "utf-8")
        except OSError as error:
            logger(plugin=plugin.id).warning("cannot note for the next run that it is required", reason=str(error))

    async def recall(self, source: str | Path) -> Identity | None:
        known = self._known.get(os.fspath(source))
        if known is None and (record := self._record(source)) is not None:
            with suppress(OSError):
                return Identity(await record.read_text("utf-8", "replace") or None, True)
        return known

    def _record(self, source: str | Path) -> anyio.Path | None:
        return None if self._folder is None else anyio.Path(self._folder / folder_name(os.fspath(source)))


def declared(snapshot: Snapshot) -> Identity:
    """As far as the text shows. One that is cut short before `required` has its value counts as required."""
    found = [match for text in snapshot.sources.values() for match in _DEFINE.findall(text.decode(errors="replace"))]
    required = any(_REQUIRED.search(arguments) for _, arguments in found)
    return Identity((found[0][0] or None) if len(found) == 1 else None, required)
