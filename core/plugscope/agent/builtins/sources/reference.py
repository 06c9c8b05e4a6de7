"""Serves `ctx.reference`, tells the agent of each reference, and lets it read them."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import NamedTuple, Never, cast

import anyio

from plugscope.kernel import Registry, folder_name, real
from plugscope_api import (
    REFERENCES,
    Context,
    Editor,
    Plugin,
    Reference,
    ReferenceOperations,
    ReferenceUnavailable,
    StepContext,
    implementation,
)
from plugscope_runtime import Fiber, layer

from ...config import config_of
from ...permission import READABLE, Readable
from ...settings import HostSettings
from .backends import choose, leased
from .cache import cache_in, is_due, mark_used, prune
from .git.fetching import address, fetch, fetched_at

MAX_AGE = 24 * 3600
"""Seconds for which a repository's files count as fresh."""
RETRY = 300
"""Seconds before a step tries again to fetch what could not be fetched."""
PATIENCE = 2
"""Seconds for which the step that starts a first fetch waits for it."""
_INTRODUCTION = (
    "These folders hold reference material. Read and search them when they bear on the task. Do not edit them."
)


class _Fetch(NamedTuple):
    began: float
    task: Fiber[str | None, Never]
    """Gives the reason why it failed, if it did."""


class _References:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._registry = ctx.service(Registry)
        self._settings = settings = ctx.service(HostSettings)
        self._base = ctx.location.directory if ctx.location.has_directory else settings.home
        self._fetches: dict[Path, _Fetch] = {}

    @implementation(ReferenceUnavailable)
    async def resolve(self, id: str, *, refresh: bool = False) -> Path:
        reference: Reference = choose(leased(REFERENCES), id, "reference", ReferenceUnavailable).record
        folder = self._folder(reference)
        if reference.repository is None:
            if not os.path.isdir(folder):
                raise ReferenceUnavailable(f"The reference {id!r} names {folder}, which is not a folder.")
        elif not refresh and fetched_at(folder):
            self._keep_fresh(reference, folder)
        elif problem := await self._start(reference, folder, time.time() if refresh else 0).task.join():
            raise ReferenceUnavailable(problem)
        return folder

    def allow(self, readable: Editor[Readable]) -> None:
        """Only leaving the project to read is allowed here, so the rules on `.env` files still hold."""
        here = self._ctx.location
        for reference in readable.read(REFERENCES).values():
            inside = reference.path is not None and reference.path.is_relative_to(here.project)
            if inside and not config_of(readable).trusted:
                continue  # it needs no leave, unless the project has made it a link that leads out
            readable.add(Readable(str(self._folder(reference))))

    def tell(self, step: StepContext) -> Awaitable[None] | None:
        """Plain, so that a step with no references pays for one lookup."""
        references = self._registry.current[REFERENCES].records
        return self._tell(step, [*references.values()]) if references else None

    async def _tell(self, step: StepContext, references: Sequence[Reference]) -> None:
        folders = [(reference, self._folder(reference)) for reference in references]
        started = [(folder, self._keep_fresh(reference, folder)) for reference, folder in folders]
        with anyio.move_on_after(PATIENCE):
            for folder, fetching in started:
                if fetching is not None and not fetched_at(folder):
                    await fetching.task.done.wait()
        if lines := [self._described(reference, folder) for reference, folder in folders if not reference.hidden]:
            step.system.append("\n".join([_INTRODUCTION, *lines]))

    def _described(self, reference: Reference, folder: Path) -> str:
        """One line of JSON, so that no name or description can pass for another entry."""
        facts = {"name": reference.id, "path": os.fsencode(folder).decode(errors="replace")}
        if reference.description:
            facts["description"] = reference.description
        if not os.path.isdir(folder):
            fetching = self._fetches.get(folder)
            facts["state"] = "still being fetched" if fetching and fetching.task.exit is None else "unavailable"
        return json.dumps(facts, ensure_ascii=False)

    def _folder(self, reference: Reference) -> Path:
        if reference.path is not None:
            return real(self._base / os.path.expanduser(reference.path))
        # The password is part of the key: nobody is served what only another's password could fetch.
        name = folder_name(self._address(reference), reference.branch)
        return cache_in(self._settings.data) / name / "files"

    def _address(self, reference: Reference) -> str:
        return address(reference.repository or "", self._base)

    def _keep_fresh(self, reference: Reference, folder: Path) -> _Fetch | None:
        """Note that it is used, and start a fetch if one is due."""
        if reference.repository is None:
            return None
        mark_used(folder, self._settings.data, self._ctx.location)
        now, last = time.time(), self._fetches.get(folder)
        if fetched_at(folder) > now - MAX_AGE:
            return None
        if last is not None and (last.task.exit is None or last.began > now - RETRY):
            return None
        return self._start(reference, folder, now - MAX_AGE)

    def _start(self, reference: Reference, folder: Path, newer_than: float) -> _Fetch:
        """In a task of the plugin's, so that it goes on when whoever wanted it stops waiting."""

        async def fetching() -> str | None:
            try:
                with self._ctx.keep_alive():
                    await fetch(self._address(reference), reference.branch, folder, newer_than=newer_than)
            except ReferenceUnavailable as error:
                problem = f"The reference {reference.id!r} cannot be fetched from {reference.source}. {error}"
                self._ctx.log.warning("reference unavailable", problem=problem)
                return problem
            return None

        mark_used(folder, self._settings.data, self._ctx.location)
        started = self._fetches[folder] = _Fetch(time.time(), self._ctx.scope.spawn(fetching))
        return started


@Plugin.define("plugscope.reference", provides=lambda ctx: layer(ReferenceOperations).value(_References(ctx)))
async def plugin(ctx: Context) -> None:
    references = cast("_References", ctx.service(ReferenceOperations))
    await ctx.domain(READABLE).transform(references.allow)
    await ctx.session.hook("context", references.tell)
    if is_due(data := ctx.service(HostSettings).data):
        await anyio.to_thread.run_sync(prune, data, abandon_on_cancel=True)
