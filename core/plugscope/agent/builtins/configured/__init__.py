"""Agents, commands, skills and instructions: the built-in ones, and those from config and Markdown."""

from typing import Any

from plugscope_api import Plugin

from .. import overrides
from . import agents, commands, guidance

# What the model is told goes in early, so that the users' own `context` hooks see it and can edit it.
PRE: tuple[Plugin[Any], ...] = (
    agents.built_in,
    agents.plan,
    agents.configured,
    commands.configured,
    guidance.configured_skills,
    commands.runner,
    guidance.environment,
    guidance.instructions,
    guidance.skills,
)
POST: tuple[Plugin[Any], ...] = (overrides.plugin,)
