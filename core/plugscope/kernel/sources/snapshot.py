"""A plugin's file or folder, read at one moment. Code is loaded from here, never from the disk or from bytecode."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from attrs import field, frozen

from .seen import Seen

MAX_FILES = 5000
MAX_BYTES = 64 * 1024 * 1024


@frozen
class Snapshot:
    path: Path
    digest: str
    sources: Mapping[Path, bytes] = field(repr=False)
    error: Exception | None = None

    @property
    def main(self) -> Path:
        return self.path if self.path in self.sources else self.path / "__init__.py"

    def declared(self) -> tuple[str | None, bool]:
        """The id, and whether it is required, as far as the text shows: a broken guard must still block calls."""
        text = b"\n".join(self.sources.values()).decode(errors="replace")
        defined = re.findall(r"""Plugin\.define\(\s*["']([^"'\s]+)["']([^@]{0,500}?)(?:\bdef |\Z)""", text)
        required = any(re.search(r"\brequired\s*=\s*True", arguments) for _, arguments in defined)
        return defined[0][0] if len(defined) == 1 else None, required


def take(path: Path, seen: Seen) -> Snapshot:
    """Blocks. What cannot be read is the snapshot's `error`."""
    real = Path(os.path.realpath(seen.note(path)))
    sources: dict[Path, bytes] = {}
    digest, size = hashlib.sha256(), 0
    try:
        if not real.exists():
            raise FileNotFoundError(f"there is no plugin at {path}")
        for count, file in enumerate(_files(real, seen, frozenset())):
            size += seen.note(file).stat().st_size
            if count >= MAX_FILES or size > MAX_BYTES:
                raise ValueError(f"{path} is over {MAX_FILES} files or {MAX_BYTES >> 20} MiB: install it as a package")
            content = file.read_bytes()
            digest.update(b"%b\0%d\0%b" % (os.fsencode(file), len(content), content))
            if file.suffix == ".py":
                sources[file] = content
        if real not in sources and real / "__init__.py" not in sources:
            raise ValueError(f"{path} is neither a .py file nor a folder with an __init__.py")
    except (OSError, ValueError) as error:
        return Snapshot(real, str(error), sources, error)
    return Snapshot(real, digest.hexdigest(), sources)


def _files(path: Path, seen: Seen, above: frozenset[str]) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and (real := os.path.realpath(path)) not in above:  # a link may lead back up
        for entry in seen.entries(path):
            yield from _files(entry, seen, above | {real})
