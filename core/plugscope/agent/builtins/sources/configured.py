"""Applies the config keys `references`, `websearch` and `worktree`, after every plugin has had its say."""

from __future__ import annotations

from attrs import asdict

from plugscope_api import Context, Plugin, Reference, ReferenceEditor, SearchEditor, WorktreeEditor

from ...config import config_of


def _references(references: ReferenceEditor) -> None:
    for name, given in config_of(references).references.items():
        references.add(Reference(name, **asdict(given)))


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


@Plugin.define("plugscope.config.sources")
async def plugin(ctx: Context) -> None:
    await ctx.reference.transform(_references)
    await ctx.websearch.transform(_websearch)
    await ctx.worktree.transform(_worktree)
