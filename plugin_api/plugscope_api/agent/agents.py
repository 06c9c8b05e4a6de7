"""Agents: a system prompt, a model and the rules that it works under."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from attrs import field, frozen, validators

from ..domain import BaseEditor, Domain
from ..secrets import SECRET
from ..surface import Reader, Transformer
from .permission import Rule

__all__ = ["AGENTS", "Agent", "AgentEditor", "AgentFields", "Agents", "PluginAgents"]

Mode = Literal["primary", "subagent", "all"]


@frozen
class Agent:
    """A way for a model to work: its prompt, its model and its permissions."""

    id: str
    description: str = ""
    """What it is for. Other agents read this to choose a subagent."""
    system: str = ""
    """Its system prompt."""
    mode: Mode = field(default="all", validator=validators.in_(("primary", "subagent", "all")))
    """Whether a person picks it ("primary"), another agent starts it ("subagent"), or both."""
    model: str | None = None
    """Its model, as `provider/model` or `provider/model#variant`."""
    headers: Mapping[str, str] = field(factory=dict, repr=SECRET)
    """Added to each of its model requests."""
    body: Mapping[str, Any] = field(factory=dict, repr=SECRET)
    """Options for each of its model requests, such as `temperature`."""
    hidden: bool = False
    """Whether to leave it out of the choices that are offered. It can still be named."""
    color: str | None = None
    """For a front end to show it in."""
    steps: int | None = None
    """The most steps that it may take for one prompt."""
    permissions: Sequence[Rule] = field(default=(), validator=validators.deep_iterable(validators.instance_of(Rule)))
    """Its own rules. The last that matches counts."""


class AgentFields(TypedDict, total=False):
    """The fields that `AgentEditor.update` can change."""

    description: str
    system: str
    mode: Mode
    model: str | None
    headers: Mapping[str, str]
    body: Mapping[str, Any]
    hidden: bool
    color: str | None
    steps: int | None
    permissions: Sequence[Rule]


class AgentEditor(BaseEditor[Agent]):
    """What a transform of `ctx.agent` is given."""

    def update(self, id: str, /, **fields: Unpack[AgentFields]) -> None:
        """Change some fields of an agent, creating it if it is missing."""
        self._update(id, fields)


AGENTS = Domain("agent", Agent, AgentEditor, create=Agent, guarded=True)
"""The domain behind `ctx.agent`."""


class Agents(Reader[Agent]):
    """`here.agent`: the agents."""

    name = "agent"
    domain = AGENTS


class PluginAgents(Agents, Transformer[AgentEditor]):
    """`ctx.agent`: reading, adding and changing the agents."""
