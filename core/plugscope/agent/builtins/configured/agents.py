"""The built-in agents, and those that config and Markdown define or change."""

from __future__ import annotations

from typing import Any

from plugscope_api import AGENTS, Agent, AgentEditor, Context, Domain, Plugin, Rule

from ...config import config_of
from ...config.records import DEFAULT_AGENT, AgentConfig
from ..overrides import transform_twice

_WORK = (
    "You are a software engineer working in the user's project. Read the relevant files before you change them, keep "
    "to the project's conventions, check your work where you can, and say plainly what you did and what is left."
)
_PLAN = Agent(
    "plan",
    "Studies the project and proposes a plan, changing nothing.",
    "You are planning a change to the user's project, and may not modify anything. Read what you need, then give "
    "the steps, the files that each touches, and the questions that the user must settle.",
    "primary",
    permissions=(Rule("edit", "*", "deny", "the plan agent"), Rule("shell", "*", "ask", "the plan agent")),
)
_BUILD = Agent(DEFAULT_AGENT, "Does the work: reads, edits and runs commands.", _WORK, "primary")
_GENERAL = Agent(
    "general",
    "Researches a question or carries out a task of several steps, and reports back.",
    f"{_WORK} Another agent gave you this task and sees only your last message, so make that complete.",
    "subagent",
    permissions=(Rule("question", "*", "deny", "the general agent"),),
)
_OPTIONAL: Domain[Agent] = Domain("agent.optional", Agent)
"""The built-in agents that a selector can turn off by themselves."""
# OpenCode has these too. Config that only gives one a model must not make a new agent of that name, with every right.
_ONCE_CONFIGURED = (
    Agent(
        "explore",
        "Finds files and answers questions about the code, changing nothing.",
        "Search and read the project to answer the question. Whoever asked sees only your last message.",
        "subagent",
        permissions=(
            *(Rule(action, "*", "deny", "the explore agent") for action in ("edit", "subagent", "question")),
            Rule("shell", "*", "ask", "the explore agent"),
        ),
    ),
    *(Agent(id, mode="primary", hidden=True) for id in ("title", "summary", "compaction")),
)
_KNOWN = frozenset(agent.id for agent in (_BUILD, _PLAN, _GENERAL, *_ONCE_CONFIGURED))


def _add_built_in(agents: AgentEditor) -> None:
    for agent in (_BUILD, *agents.read(_OPTIONAL).values(), _GENERAL):
        agents.add(agent)
    agents.set_default(DEFAULT_AGENT)


def _add_configured(agents: AgentEditor) -> None:
    config = config_of(agents)
    for agent in _ONCE_CONFIGURED:
        if (own := config.agents.get(agent.id)) and own.system is None and not own.disabled:
            agents.add(agent)
    for id, entry in config.agents.items():
        if not entry.disabled and entry.system is not None and agents.get(id) is None:
            agents.update(id, **_changes(Agent(id), entry))


def _override(agents: AgentEditor) -> None:
    config = config_of(agents)
    for id, entry in config.agents.items():
        if entry.disabled:
            agents.remove(id)
        elif (agent := agents.get(id)) is not None:
            if changes := _changes(agent, entry):
                agents.update(id, **changes)
        elif entry.system is None and id not in _KNOWN:  # it was left for a plugin to define; any other was removed
            agents.update(id, **_changes(Agent(id), entry))
    if config.default_agent is not None:
        agents.set_default(config.default_agent)


def _changes(agent: Agent, entry: AgentConfig) -> dict[str, Any]:
    plain = ("description", "system", "mode", "model", "hidden", "color", "steps")
    rules = {*entry.permissions}
    wanted = {
        **{name: value for name in plain if (value := getattr(entry, name)) is not None},
        "headers": {**agent.headers, **entry.request.headers},
        "body": {**agent.body, **entry.request.body},
        "permissions": (*(rule for rule in agent.permissions if rule not in rules), *entry.permissions),
    }
    return {name: value for name, value in wanted.items() if value != getattr(agent, name)}


@Plugin.define("plugscope.agents")
async def built_in(ctx: Context) -> None:
    """Adds the agents that need no config."""
    await ctx.agent.transform(_add_built_in)


@Plugin.define("plugscope.plan")
async def plan(ctx: Context) -> None:
    """Adds the agent `plan`, beside the other built-in ones."""
    await ctx.domain(_OPTIONAL).transform(lambda agents: agents.add(_PLAN))


@Plugin.define("plugscope.config.agents")
async def configured(ctx: Context) -> None:
    """Adds the config's agents, and lays what it says of each over what plugins do."""
    await transform_twice(ctx, AGENTS, _add_configured, _override)
