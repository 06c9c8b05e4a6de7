"""A plugin's file or folder, read at one moment. Code is loaded from here, never from the disk or from bytecode."""

from __future__ import annotations

import ast
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from weakref import WeakValueDictionary

from attrs import Factory, evolve, field, frozen

from ..paths import real
from .seen import Seen

MAX_FILES = 5000
MAX_BYTES = 64 * 1024 * 1024
_RELATIVE_IMPORT = re.compile(rb"\bfrom[\s\\]*\.")


@frozen(eq=False)
class Snapshot:
    """The content of a plugin's file or folder, or of a shared module's: one beside it whose name starts with `_`."""

    path: Path
    digest: str
    sources: Mapping[Path, bytes] = field(repr=False)
    others: Mapping[Path, bytes] = field(factory=dict, repr=False)
    """The digest of each file that is not Python source."""
    imports: frozenset[str] = frozenset()
    """The names of the shared modules that its own code imports."""
    error: Exception | None = None
    shared: Mapping[str, Snapshot] = Factory(dict)
    """The shared modules that it imports, directly or through each other. Their own `shared` is left empty."""

    @property
    def name(self) -> str:
        """As a module."""
        return re.sub(r"\W", "_", self.path.name.partition(".")[0]) or "_"

    @cached_property
    def revision(self) -> str:
        """Changes with its own content, and with that of the shared modules that it imports."""
        digests = (self.digest, *sorted(each.digest for each in self.shared.values()))
        return hashlib.sha256(repr(digests).encode()).hexdigest()

    def with_shared(self, find: Callable[[str], Snapshot | None]) -> Snapshot:
        """With the shared modules that it reaches, as `find` gives them by name."""
        shared: dict[str, Snapshot] = {}
        names = [*self.imports]
        while names:
            if (name := names.pop()) not in shared and name != self.name and (found := find(name)) is not None:
                shared[name] = found
                names += found.imports
        return evolve(self, shared=shared) if shared else self


_TAKEN: WeakValueDictionary[tuple[Path, str], Snapshot] = WeakValueDictionary()
"""So that many Locations which look at one revision parse it once, and keep one copy."""


class Snapshots:
    """Takes the snapshots of one look. Each shared module is read once, so its importers all get the same revision."""

    def __init__(self, seen: Seen) -> None:
        self._seen = seen
        self._shared: dict[Path, Snapshot | None] = {}

    def take(self, path: Path) -> Snapshot:
        """Blocks. What cannot be read is the snapshot's `error`."""
        snapshot = self._read(self._seen.real(self._seen.note(path)))
        return snapshot.with_shared(lambda name: self._find_shared(snapshot.path.with_name(name)))

    def _find_shared(self, base: Path) -> Snapshot | None:
        if base not in self._shared:
            self._shared[base] = None
            for ending in ("/__init__.py", *EXTENSION_SUFFIXES, ".py"):  # in Python's own order
                if os.path.exists(file := self._seen.note(Path(f"{base}{ending}"))):
                    self._shared[base] = self._read(base if file.name == "__init__.py" else file)
                    break
        return self._shared[base]

    def _read(self, path: Path) -> Snapshot:
        sources: dict[Path, bytes] = {}
        others: dict[Path, bytes] = {}
        digest = hashlib.sha256()
        try:
            for file, content in self._contents(path):
                hashed = hashlib.sha256(content).digest()
                digest.update(b"%b\0%b" % (os.fsencode(file), hashed))
                if file.suffix == ".py":
                    sources[file] = content
                else:
                    others[file] = hashed
            is_extension = path in others and path.name.endswith(tuple(EXTENSION_SUFFIXES))
            if not (path in sources or path / "__init__.py" in sources or is_extension):
                raise ValueError(f"{path} is neither a .py file nor a folder with an __init__.py")
        except (OSError, ValueError) as error:
            return Snapshot(path, str(error), sources, error=error)
        if (snapshot := _TAKEN.get(key := (path, digest.hexdigest()))) is None:
            snapshot = _TAKEN[key] = Snapshot(*key, sources, others, _shared_names(path.parent, sources))
        return snapshot

    def _contents(self, path: Path) -> Iterator[tuple[Path, bytes]]:
        if not os.path.exists(path):
            raise FileNotFoundError(f"there is no plugin at {path}")
        size = 0
        for count, file in enumerate(self._files(path, frozenset())):
            try:
                size += self._seen.note(file).stat().st_size
                if count >= MAX_FILES or size > MAX_BYTES:
                    limit = f"{MAX_FILES} files or {MAX_BYTES >> 20} MiB"
                    raise ValueError(f"{path} is over {limit}: install it as a package")
                yield file, file.read_bytes()
            except FileNotFoundError:
                continue  # it has gone since the folder was listed, as a database's journal does

    def _files(self, path: Path, above: frozenset[Path]) -> Iterator[Path]:
        if path.is_file():
            yield path
        elif path.is_dir() and (here := real(path)) not in above:  # a link may lead back up
            for entry in self._seen.entries(path):
                yield from self._files(entry, above | {here})


def _shared_names(folder: Path, sources: Mapping[Path, bytes]) -> frozenset[str]:
    """Read from the text, since an import inside a function counts before it has run."""
    return frozenset(
        name
        for file, source in sources.items()
        if _RELATIVE_IMPORT.search(source)
        for name in _imported(source, level=len(file.relative_to(folder).parts))
        if name.startswith("_") and not name.startswith("__")
    )


def _imported(source: bytes, level: int) -> Iterable[str]:
    """The modules that a source imports from the package that `level` dots lead to."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # A broken importer is still one, and a change to the shared module must not land without it.
        return re.findall(rf"from \.{{{level}}}(?: import )?(\w+)", source.decode(errors="replace"))
    return (
        (node.module or alias.name).partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.level == level
        for alias in node.names
    )
