"""Finds the plugins that `plugscope check` was pointed at, and imports them as a Host would."""

import sys
import tomllib
from collections.abc import Callable
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from attrs import frozen

from plugscope.kernel import ENTRY_POINTS, exported, import_file, import_installed
from plugscope_api import Plugin
from plugscope_runtime import Scope


@frozen
class Source:
    """`load` blocks. For a file or folder at `path`, each call imports it anew, and the Scope frees the modules."""

    label: str
    load: Callable[[Scope], Plugin[Any]]
    path: Path | None = None


def sources(target: Plugin[Any] | str | Path) -> list[Source]:
    """A Plugin; a plugin's file or folder; a folder with a pyproject.toml; or an installed name. Raises LookupError."""
    if isinstance(target, Plugin):
        return [Source(target.id, lambda _: target)]
    path = Path(target)
    if (path / "pyproject.toml").is_file() and not (path / "__init__.py").is_file():
        return _entry_points(path)
    if path.is_file() or (path / "__init__.py").is_file():
        return [Source(str(path), lambda scope: import_file(path, scope), path)]
    if path.is_dir():
        raise LookupError(f"{path} has no __init__.py and no pyproject.toml. Name the plugin's own file or folder.")
    if isinstance(target, Path) or target != path.name or path.suffix == ".py":
        raise LookupError(f"there is no plugin at {path}")
    return [Source(target, lambda _: import_installed(target))]


def _entry_points(package: Path) -> list[Source]:
    file = package / "pyproject.toml"
    try:
        points = tomllib.loads(file.read_text("utf-8"))["project"]["entry-points"][ENTRY_POINTS].items()
    except (OSError, ValueError) as error:
        raise LookupError(f"{file} cannot be read: {error}") from None
    except (KeyError, TypeError, AttributeError):
        points = ()
    if not points:
        raise LookupError(f'{file} names no plugin. List it under [project.entry-points."{ENTRY_POINTS}"].')
    root = str((package / "src" if (package / "src").is_dir() else package).resolve())

    def source(name: str, value: str) -> Source:
        def load(scope: Scope) -> Plugin[Any]:
            sys.path.insert(0, root)  # so that it need not be installed, and an older installed copy is not checked
            scope.defer(sys.path.remove, root)
            return exported(EntryPoint(name, value, ENTRY_POINTS).load(), name)

        return Source(name, load)

    return [source(name, value) for name, value in points]
