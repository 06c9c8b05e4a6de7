"""Finds the plugins that `plugscope check` was pointed at, and imports them as a Host would."""

import tomllib
from collections.abc import Callable
from functools import partial
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from attrs import frozen

from plugscope.kernel import Namespaces, exported, import_file, import_installed
from plugscope_api import Plugin
from plugscope_runtime import Scope


@frozen(eq=False)
class Source:
    """`load` blocks. For a file or folder at `path`, each call imports it anew, and the Scope frees the modules."""

    label: str
    load: Callable[[Namespaces, Scope], Plugin[Any]]
    path: Path | None = None
    root: Path | None = None
    """What has to be first on `sys.path`, so that a package need not be installed, and no older copy is checked."""
    found_in: Path | None = None
    """The folder or package that it is loaded with, so that no other plugin there may have its id."""


def sources(target: Plugin[Any] | str | Path, group: str) -> list[Source]:
    """Those of a Plugin, a path, or a name in this group of entry points. Raises LookupError."""
    if isinstance(target, Plugin):
        return [Source(target.id, lambda *_: target)]
    path = Path(target)
    if (path / "pyproject.toml").is_file() and not (path / "__init__.py").is_file():
        return _entry_points(path, group)
    if path.exists():
        return [Source(str(each), partial(import_file, each), each, found_in=path) for each in plugins_at(path)]
    if isinstance(target, Path) or target != path.name or path.suffix == ".py":
        raise LookupError(f"there is no plugin at {path}")
    return [Source(target, lambda *_: import_installed(target, group))]


def plugins_at(path: Path) -> list[Path]:
    """A plugin's own file or folder, or those in a folder of plugins. Raises LookupError."""
    if not path.is_dir() or (path / "__init__.py").is_file():
        return [path]
    found = []
    for each in sorted(path.iterdir()):
        main = each if each.suffix == ".py" else each / "__init__.py"
        if not each.name.startswith(("_", ".")) and main.is_file():
            found.append(each)
            if b"plugin" not in main.read_bytes().lower():  # in the wrong folder, importing would run any script
                raise LookupError(
                    f"{main} never mentions a plugin, so nothing in {path} was run. Name the plugins' own files, or "
                    "start the name of a module that they share with `_`."
                )
    if not found:
        raise LookupError(f"{path} has no plugins, no __init__.py and no pyproject.toml. Name a plugin's own file.")
    return found


def _entry_points(package: Path, group: str) -> list[Source]:
    file = package / "pyproject.toml"
    try:
        points = tomllib.loads(file.read_text("utf-8"))["project"]["entry-points"][group].items()
    except (OSError, ValueError) as error:
        raise LookupError(f"{file} cannot be read: {error}") from None
    except (KeyError, TypeError, AttributeError):
        points = ()
    if not points:
        raise LookupError(f'{file} names no plugin. List it under [project.entry-points."{group}"].')
    root = (package / "src" if (package / "src").is_dir() else package).resolve()

    def source(name: str, value: str) -> Source:
        return Source(
            name, lambda *_: exported(EntryPoint(name, value, group).load(), name), root=root, found_in=package
        )

    return [source(name, value) for name, value in points]
