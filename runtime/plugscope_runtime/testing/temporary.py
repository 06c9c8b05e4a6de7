"""Detects the files and folders that `tempfile` makes."""

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from os import getcwd  # as it is before any mock stands in for it
from typing import Any

from .blocks import Thing, attempt, note
from .spies import listen


def _making(kind: str, remove: Callable[[str], object], name: Any) -> None:
    path = os.fsdecode(name)
    path = path if os.path.isabs(path) else os.path.join(getcwd(), path)
    attempt(kind)
    # One that was made in another folder may be meant to stay, and is not ours to delete.
    put_back = partial(remove, path) if os.path.dirname(path) == tempfile.tempdir else None
    note(Thing(kind, path, path, partial(os.path.lexists, path), put_back, lingers=True))


listen("tempfile.mkstemp")(partial(_making, "temporary file", os.unlink))
listen("tempfile.mkdtemp")(partial(_making, "temporary folder", shutil.rmtree))
