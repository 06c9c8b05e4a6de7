"""Applies the skills that files define, and tells the model of skills and of the user's instructions."""

from __future__ import annotations

from plugscope.kernel import Registry
from plugscope_api import SKILLS, Context, Plugin, SkillEditor, StepContext

from ...config import config_in, config_of
from ...permission import Permissions

_SKILLS = "When a task matches one of these skills, load it with the `skill` tool before you begin:"


def _apply_config(skills: SkillEditor) -> None:
    for skill in config_of(skills).skills:
        skills.add(skill)


@Plugin.define("plugscope.config.skills")
async def configured_skills(ctx: Context) -> None:
    await ctx.skill.transform(_apply_config)


@Plugin.define("plugscope.skills")
async def skills(ctx: Context) -> None:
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


@Plugin.define("plugscope.config.instructions")
async def instructions(ctx: Context) -> None:
    registry = ctx.service(Registry)

    def tell(step: StepContext) -> None:
        for each in config_in(registry.current).instructions:
            step.system.append(f"Instructions from {each.path}:\n{each.text}")

    await ctx.session.hook("context", tell)
