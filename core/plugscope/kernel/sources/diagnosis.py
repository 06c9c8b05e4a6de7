"""What cannot work in an imported file, and the way out."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from plugscope_api import Problem

from .snapshot import Snapshot

_MOVE = "A plugin's top level is run in a worker thread, with no event loop. Move that code into setup."
_ABOUT_THREADS = re.compile("main thread|same thread|no (current|running) event loop|unknown async library")
_NATIVE = re.compile(r"\.(so(\.\d+)*|pyd|dylib|dll)$")
_LIBRARIES: dict[Path, bytes] = {}
"""The digest that each native library had when the process may have loaded it."""


def advise(error: BaseException) -> None:
    """Add the way out to an error that comes from running the top level in a thread."""
    about_threads = any(isinstance(said, str) and _ABOUT_THREADS.search(said) for said in error.args)
    if about_threads and _MOVE not in getattr(error, "__notes__", ()):
        error.add_note(_MOVE)


def advise_import(error: ModuleNotFoundError, snapshot: Snapshot) -> None:
    """Add the way out to an absolute import of what is in the plugin's folder, or beside it."""
    name = str(error.name)
    if name in (snapshot.path.name, *(file.stem for file in snapshot.sources)):
        error.add_note("Inside a plugin's folder, import its own modules relatively: `from . import helper`.")
    elif any(os.path.exists(f"{snapshot.path.parent}/{name}{ending}") for ending in (".py", "/__init__.py")):
        dots = "." if snapshot.path in snapshot.sources else ".."
        error.add_note(
            f"A module beside a plugin needs a name that starts with `_`: `from {dots} import _{name.lstrip('_')}`. "
            "A plugin of several files is a folder with an __init__.py, which does `from . import helper`."
        )


def unusable_connections(modules: Iterable[ModuleType]) -> Iterator[Problem]:
    """The SQLite connections that a top level left open. They import well, and fail in whatever uses them later."""
    if (sqlite3 := sys.modules.get("sqlite3")) is None or not hasattr(sqlite3, "Connection"):
        return
    for module in modules:
        for name, value in vars(module).copy().items():
            if issubclass(type(value), sqlite3.Connection):
                is_open = False
                try:
                    is_open = value.total_changes >= 0  # raises once it is closed, in any thread
                    value.cursor().close()
                except sqlite3.ProgrammingError:
                    if is_open:
                        yield Problem(f"the SQLite connection `{name}` cannot be used. {_MOVE}", module.__file__)


def is_native(file: Path) -> bool:
    """Whether a file is a compiled extension or another native library."""
    return _NATIVE.search(file.name) is not None


def require_fresh_libraries(snapshot: Snapshot) -> None:
    """Blocks. A process loads a native library once, so its old code would answer for the new revision."""
    for each in (snapshot, *snapshot.shared.values()):
        for file in filter(is_native, each.others):
            if _LIBRARIES.get(file, each.others[file]) != each.others[file] and _is_loaded(file):
                raise ImportError(f"{file} has changed, and compiled code cannot be reloaded. Restart the process.")
            _LIBRARIES[file] = each.others[file]


def _is_loaded(file: Path) -> bool:
    import ctypes

    if sys.platform == "win32":
        return False  # it would not have let the file change
    try:
        ctypes.CDLL(str(file), os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
