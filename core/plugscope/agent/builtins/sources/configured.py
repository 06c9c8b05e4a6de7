"""Applies the config keys `references`, `websearch` and `worktree`."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import asdict

from plugscope_api import REFERENCES, Context, Plugin, Reference, SearchEditor, WorktreeEditor

from ...config import Config, config_of
from ..overrides import define


def _references(config: Config) -> Iterator[Reference]:
    return (Reference(name, **asdict(given), configured=True) for name, given in config.references.items())


def _websearch(backends: SearchEditor) -> None:
    given = config_of(backends).websearch
    if given.disabled:
        for backend in backends.list():
            backends.remove(backend.id)
    elif given.provider or given.url:
        backends.set_default(given.provider or "searxng")


def _worktree(strategies: WorktreeEditor) -> None:
    if directory := config_of(strategies).worktree.directory:
        for strategy in strategies.list():
            strategies.update(strategy.id, directory=directory)


@Plugin.define("plugscope.config.references")
async def references(ctx: Context) -> None:
    await define(ctx, REFERENCES, _references)


@Plugin.define("plugscope.config.websearch")
async def websearch(ctx: Context) -> None:
    await ctx.websearch.transform(_websearch)


@Plugin.define("plugscope.config.worktree")
async def worktree(ctx: Context) -> None:
    await ctx.worktree.transform(_worktree)
