"""What the file tools share: finding a file, opening it, and replacing it without loss."""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, BinaryIO

from msgspec import Meta

from plugscope.kernel import real
from plugscope_api import LocationRef, ToolCall, ToolError

NO_NUL = r"^[^\x00]*$"
PathText = Annotated[
    str, Meta(description="Absolute, or relative to the working directory", max_length=4096, pattern=NO_NUL)
]

MAX_FILE_BYTES = 32 * 1024 * 1024
"""The largest file that `write` and `edit` take or make."""
_LOCK_SECONDS = 30


def locate(here: LocationRef, path: str) -> Path:
    """Links are left in, so that Permissions can judge them by name too, and again once a question is answered."""
    return here.directory / os.path.expanduser(path)


def is_binary(start: bytes) -> bool:
    return b"\0" in start[:8192]


def is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True


def stop_if_cancelled(call: ToolCall) -> None:
    if call.cancelled:
        raise ToolError("The call was cancelled")


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    """Turn the system's refusals into errors that a model can act on."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {verb} {path}: {error.strerror or error}") from error


def open_regular(path: str | Path) -> BinaryIO:
    """Opening a pipe or a device could block for ever, or never come to an end."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError("it is not a regular file")
    return open(path, "rb")


def read_whole(path: Path) -> bytes:
    """The content of a file that is about to be changed. Raises OSError if it cannot be."""
    with open_regular(path) as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if not os.access(path, os.W_OK):  # renaming over it would succeed
        raise OSError("it is read-only")
    require_size(len(content))
    return content


def rewrite(
    path: Path, change: Callable[[bytes], bytes], call: ToolCall, *, create: bool = False, like: Path | None = None
) -> str:
    """Replace a file's content by `change(content)`, in one step. With `create`, a missing file counts as empty.

    It keeps its mode and attributes, or gets those of the file that it is to be `like`.
    Gives what the caller must be told of that could not be kept, as sentences that each begin with a space.
    """
    path, lost = real(path), ""
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
    with _locked(path.parent, call):
        exists = not create or os.path.lexists(path)
        like = like if like and like.exists() else path if exists else None
        new = change(read_whole(path) if exists else b"")
        require_size(len(new))
        draft = path.with_name(f".plugscope-{os.urandom(6).hex()}.tmp")
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if like else 0o666)) as out:
                if like:
                    lost = _copy_attributes(like, draft)
                out.write(new)
                out.truncate()  # dates the file even when nothing was written
                os.fsync(out.fileno())
            stop_if_cancelled(call)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    return lost


def require_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise OSError(f"it is, or would be, larger than {MAX_FILE_BYTES >> 20} MiB. Use the shell for such a file.")


def line_at(content: bytes, offset: int) -> tuple[int, bytes]:
    """Where the line at `offset` ends, and with what. A last line that has no ending goes by the one before it."""
    if (end := content.find(b"\n", offset)) < 0:
        return len(content), b"\r\n" if content.endswith(b"\r\n", 0, content.rfind(b"\n") + 1) else b"\n"
    return end, b"\r\n" if content.endswith(b"\r\n", 0, end + 1) else b"\n"


def _copy_attributes(source: Path, target: Path) -> str:
    status = source.stat()
    with suppress(PermissionError):  # only root may give a file away
        os.chown(target, -1, status.st_gid)
        os.chown(target, status.st_uid, -1)
    shutil.copystat(source, target)
    # Writing in place would change files that nobody was asked about, such as those in a package manager's cache.
    links = " It was a hard link: its other names still have the old content." if status.st_nlink > 1 else ""
    return links + (" Its owner could not be kept." if target.stat().st_uid != status.st_uid else "")


@contextmanager
def _locked(folder: Path, call: ToolCall) -> Iterator[None]:
    """Changes take turns, across Locations and processes. The lock is the folder's, since the file is replaced."""
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    deadline = time.monotonic() + _LOCK_SECONDS
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                stop_if_cancelled(call)
                if time.monotonic() > deadline:
                    raise OSError("another program keeps its folder locked") from None
                time.sleep(0.002)
        yield
    finally:
        os.close(descriptor)
