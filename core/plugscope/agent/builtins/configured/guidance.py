"""Applies the skills that files define, and tells the model where it is, of skills and of the user's instructions."""

from __future__ import annotations

import sys
from datetime import date
from functools import lru_cache
from time import time

from plugscope.kernel import Registry
from plugscope_api import SKILLS, Context, Plugin, StepContext

from ...config import config_in
from ...permission import Permissions
from ..overrides import define

_SKILLS = "When a task matches one of these skills, load it with the `skill` tool before you begin:"


@Plugin.define("plugscope.config.skills")
async def configured_skills(ctx: Context) -> None:
    """Adds the skills that files define."""
    await define(ctx, SKILLS, lambda config: config.skills)


@Plugin.define("plugscope.skills")
async def skills(ctx: Context) -> None:
    """Tells the model which skills it may load."""
    registry, permissions = ctx.service(Registry), ctx.service(Permissions)

    def tell(step: StepContext) -> None:
        lines = [
            f"- {skill.id}: {' '.join(skill.description.split())}"
            for skill in registry.current[SKILLS].records.values()
            if not skill.hidden and not permissions.denies("skill", skill.id, step.origin)
        ]
        if lines and any(tool.id == "skill" for tool in step.tools):
            step.system.append("\n".join((_SKILLS, *lines)))

    await ctx.session.hook("context", tell)


@Plugin.define("plugscope.environment")
async def environment(ctx: Context) -> None:
    """Tells the model its directory, the platform and the date. The time would spoil a provider's cache."""

    @lru_cache(1)
    def line(minute: float) -> str:
        where = f"You are working in the directory {ctx.location.directory}, on {sys.platform}. "
        return f"{where * ctx.location.has_directory}Today is {date.today()}."

    def tell(step: StepContext) -> None:
        step.system.append(line(time() // 60))

    await ctx.session.hook("context", tell)


@Plugin.define("plugscope.config.instructions")
async def instructions(ctx: Context) -> None:
    """Tells the model what AGENTS.md and the other files of instructions say."""
    registry = ctx.service(Registry)

    def tell(step: StepContext) -> None:
        for each in config_in(registry.current).instructions:
            step.system.append(f"Instructions from {each.path}:\n{each.text}")

    await ctx.session.hook("context", tell)
