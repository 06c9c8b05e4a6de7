"""Finds what some objects hold, such as the connection that a long-lived client opened when it was first used."""

import asyncio
import gc
import io
import logging
import tempfile
from collections.abc import Hashable, Iterable
from contextvars import Context
from pathlib import PurePath
from types import FrameType, FunctionType, ModuleType

from .blocks import Block, Thing

# Through any of these, everything can be reached.
_SHARED = (type, ModuleType, FrameType, Context, Block, asyncio.AbstractEventLoop, logging.Logger)
_SHARED_MODULES = ("_pytest.", "pluggy.", "trio._core._run", "plugscope_runtime.testing.")


class Holdings:
    """The things that a block's `holders` have. A path among them holds the temporary files in that folder."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._searched_for: set[Thing] = set()
        self._marks: set[Hashable] = set()

    def __contains__(self, thing: Thing) -> bool:
        if thing not in self._searched_for:  # the search is slow, so it is made again only for something new
            self._searched_for.update(self._block.things.copy().values())
            self._marks = _reach(self._block.holders)
        if isinstance(thing.mark, str):
            everybodys = {*PurePath(tempfile.gettempdir(), "file").parents}
            if any(str(folder) in self._marks for folder in {*PurePath(thing.mark).parents} - everybodys):
                return True
        return thing.mark in self._marks


def _reach(roots: Iterable[object]) -> set[Hashable]:
    """The mark of each Thing that can be reached from `roots`."""
    queue = [*roots]
    marks: set[Hashable] = set()
    for each in queue:
        kind = type(each)  # a proxy may answer `isinstance` by running code
        if id(each) in marks or issubclass(kind, _SHARED) or str(kind.__module__).startswith(_SHARED_MODULES):
            continue
        marks.add(id(each))
        if kind is str or issubclass(kind, PurePath):
            marks.add(str(each))
        elif issubclass(kind, io.FileIO) and not each.closed:  # type: ignore[attr-defined]
            marks.add(("fd", each.fileno()))  # type: ignore[attr-defined]
        elif kind is FunctionType:
            queue += each.__closure__ or ()  # type: ignore[attr-defined]
        elif not (kind is dict and "__builtins__" in each):  # type: ignore[operator]  # a module's globals
            queue += gc.get_referents(each)
    return marks
