"""Where an agent finds things: references, version control, worktrees and web search."""

from typing import Any

from plugscope_api import Plugin

from . import configured, git, reference, searxng, vcs, websearch, worktree

PRE: tuple[Plugin[Any], ...] = (
    reference.plugin, vcs.plugin, worktree.plugin, websearch.plugin, git.plugin, searxng.plugin, configured.references,
)  # fmt: skip
POST: tuple[Plugin[Any], ...] = (configured.websearch, configured.worktree)
