"""Cuts text to a size that a model can take, and keeps all of it in a file for some days."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Never

import anyio

from plugscope.kernel import folder_name
from plugscope_api import LocationRef
from plugscope_runtime import Gen, Need, Scope, effect, layer, need, subscope

from ..settings import HostSettings

KEPT_SECONDS = 7 * 24 * 3600
_SWEEP_SECONDS = 3600


class KeptOutput:
    """A Location's overlong results, in a folder for each session. One with no directory keeps none."""

    def __init__(self, settings: HostSettings, location: LocationRef) -> None:
        self._folder = settings.tool_output(location) if location.has_directory else None

    async def cut(self, text: str, session_id: str | None, *, lines: int, size: int) -> str:
        """The text if it is within so many lines and bytes; else its start, and where to find all of it."""
        whole = text.encode(errors="replace")  # a lone surrogate would fail the store and the provider
        head = b"".join(whole[:size].splitlines(keepends=True)[:lines])
        if len(head) == len(whole):
            return whole.decode()
        rest = ""
        if self._folder is not None:
            try:
                rest = f" All of it is in {await anyio.to_thread.run_sync(_keep, whole, self._folder, session_id)}"
            except OSError as error:
                rest = f" The rest could not be saved: {error}"
        return f"{head.decode(errors='ignore')}\n[Cut to {len(head):,} of {len(whole):,} bytes.{rest}]"

    async def forget(self, session_id: str) -> None:
        """Delete what is kept for a session."""
        if self._folder is not None and (own := self._folder / folder_name(session_id)).is_dir():
            await anyio.to_thread.run_sync(shutil.rmtree, own, True)


def _keep(whole: bytes, folder: Path, session_id: str | None) -> str:
    (own := folder / folder_name(session_id)).mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=own, suffix=".txt", delete=False) as file:
        file.write(whole)
    return file.name


class Sweeper:
    """Deletes what has expired, in every Location, open or not: when the Host opens, and then each hour."""

    def __init__(self, root: Path) -> None:
        self._root = root

    async def run(self) -> None:
        """Sweep until cancelled."""
        while True:
            if self._root.is_dir():
                await anyio.to_thread.run_sync(self._sweep)
            await anyio.sleep(_SWEEP_SECONDS)

    def _sweep(self) -> None:
        # A folder goes only once it has long been empty, so that none is taken from under `_keep`.
        expiry = time.time() - KEPT_SECONDS
        for folder, folders, files in os.walk(self._root, topdown=False):
            for names, delete in ((files, os.unlink), (folders, os.rmdir)):
                for name in names:
                    with suppress(OSError):  # it is not empty, or another worker was first
                        if os.lstat(path := os.path.join(folder, name)).st_mtime < expiry:
                            delete(path)


@effect
def _build() -> Gen[Sweeper, Never, Need[HostSettings] | Scope]:
    sweeper = Sweeper((yield from need(HostSettings)).tool_output(LocationRef()).parent)
    (yield from subscope("kept output")).spawn(sweeper.run, eager=True)
    return sweeper


sweeping = layer(Sweeper).build(_build())
