"""The built-in agents, and those that config and Markdown define or change."""

from __future__ import annotations

from typing import Any

from plugscope_api import Agent, AgentEditor, Context, Plugin, Rule

from ...config import config_of
from ...config.records import DEFAULT_AGENT, AgentConfig

_WORK = (
    "You are a software engineer working in the user's project. Read the relevant files before you change them, keep "
    "to the project's conventions, check your work where you can, and say plainly what you did and what is left."
)
_BUILT_IN = (
    Agent(DEFAULT_AGENT, "Does the work: reads, edits and runs commands.", _WORK, "primary"),
    Agent(
        "plan",
        "Studies the project and proposes a plan, changing nothing.",
        "You are planning a change to the user's project, and may not modify anything. Read what you need, then give "
        "the steps, the files that each touches, and the questions that the user must settle.",
        "primary",
        permissions=(Rule("edit", "*", "deny", "the plan agent"), Rule("shell", "*", "ask", "the plan agent")),
    ),
    Agent(
        "general",
        "Researches a question or carries out a task of several steps, and reports back.",
        f"{_WORK} Another agent gave you this task and sees only your last message, so make that complete.",
        "subagent",
    ),
)
# OpenCode has these too. Config that only gives one a model must not make a new agent of that name, with every right.
_ONCE_CONFIGURED = (
    Agent(
        "explore",
        "Finds files and answers questions about the code, changing nothing.",
        "Search and read the project to answer the question. Whoever asked sees only your last message.",
        "subagent",
        permissions=(Rule("edit", "*", "deny", "the explore agent"), Rule("shell", "*", "ask", "the explore agent")),
    ),
    *(Agent(id, mode="primary", hidden=True) for id in ("title", "summary", "compaction")),
)


def _add_built_in(agents: AgentEditor) -> None:
    for agent in _BUILT_IN:
        agents.add(agent)
    agents.set_default(DEFAULT_AGENT)


def _apply_config(agents: AgentEditor) -> None:
    config = config_of(agents)
    for agent in _ONCE_CONFIGURED:
        if (own := config.agents.get(agent.id)) and own.system is None and agents.get(agent.id) is None:
            agents.add(agent)
    for id, entry in config.agents.items():
        if entry.disabled:
            agents.remove(id)
        else:
            agents.update(id, **_changes(agents.get(id) or Agent(id), entry))
    if config.default_agent is not None:
        agents.set_default(config.default_agent)
    elif DEFAULT_AGENT in config.agents and agents.get(DEFAULT_AGENT) is None:
        primaries = (agent.id for agent in agents.list() if agent.mode != "subagent" and not agent.hidden)
        agents.set_default(next(primaries, DEFAULT_AGENT))


def _changes(agent: Agent, entry: AgentConfig) -> dict[str, Any]:
    plain = ("description", "system", "mode", "model", "hidden", "color", "steps")
    return {
        **{name: value for name in plain if (value := getattr(entry, name)) is not None},
        "headers": {**agent.headers, **entry.request.headers},
        "body": {**agent.body, **entry.request.body},
        "permissions": (*agent.permissions, *entry.permissions),
    }


@Plugin.define("plugscope.agents")
async def built_in(ctx: Context) -> None:
    """Adds the agents that need no config."""
    await ctx.agent.transform(_add_built_in)


@Plugin.define("plugscope.config.agents")
async def configured(ctx: Context) -> None:
    """Lays the config's agents over those of plugins."""
    await ctx.agent.transform(_apply_config)
