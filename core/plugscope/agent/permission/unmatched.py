"""Finds the rules that no call can match, such as a deny whose action is misspelt."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from plugscope.kernel import Generation
from plugscope_api import AGENTS, MCP_SERVERS, RULES, TOOLS, Problem, Rule, Tool

from ..config import config_in
from ..config.normalising import ACTIONS
from ..config.patterns import is_wild, matches

_BUILT_IN = (
    "read", "edit", "shell", "external_directory", "glob", "grep", "skill", "subagent", "websearch", "execute",
    "question", "doom_loop", "opencode_list_mcp_resources", "opencode_read_mcp_resource",
)  # fmt: skip
"""A rule on one of these is good while its tool is turned off."""
_ONLY_OPENCODES = ("codesearch", "list", "lsp", "todoread", "todowrite", "webfetch")
_OWN = "plugscope."


def unmatched_rules(generation: Generation, sessions: Mapping[str, Iterable[Rule]]) -> list[Problem]:
    """A Problem for each rule in config, in an agent, from a plugin or of these sessions that can match nothing."""
    config = config_in(generation)
    places: list[tuple[str, Iterable[Rule]]] = [
        ("config", config.permissions),
        *((f"the agent {id}", agent.permissions) for id, agent in config.agents.items()),
        *((f"the agent {id}", agent.permissions) for id, agent in generation[AGENTS].records.items()),
        *((f"the plugin {entry.owner.id}", [entry.record]) for entry in generation[RULES].entries.values()),
        *((f"the session {id}", rules) for id, rules in sessions.items()),
    ]
    actions = _Actions(generation)
    return [*dict.fromkeys(problem for owner, rules in places for problem in actions.problems(owner, rules))]


def _names_actions(tool: Tool[Any, Any]) -> bool:
    """Whether it may ask for any action, by its `resources` or by `require`. Nobody knows which until it is called."""
    code = getattr(inspect.unwrap(tool.execute), "__code__", None)
    return tool.resources is not None or (code is not None and "require" in code.co_names)


class _Actions:
    """What a generation's tools can ask permission for."""

    def __init__(self, generation: Generation) -> None:
        entries = generation[TOOLS].entries.values()
        tools = [entry.record for entry in entries]
        self._by_tool = {tool.id: tool.action or tool.id for tool in tools}
        self._known = dict.fromkeys((*_BUILT_IN, *self._by_tool.values()))
        self._with_resources = {*_BUILT_IN, *(self._by_tool[tool.id] for tool in tools if tool.resources)}
        self._open_ended = any(_names_actions(entry.record) for entry in entries if not entry.owner.id.startswith(_OWN))
        servers = {re.sub(r"[^\w-]", "_", id) for id in generation[MCP_SERVERS].records}
        self._awaited = [f"{server}_" for server in servers - {tool.namespace for tool in tools}]
        """How the tools begin of each MCP server that has listed none yet."""

    def problems(self, owner: str, rules: Iterable[Rule]) -> Iterator[Problem]:
        for rule in rules:
            if fault := self._fault(rule):
                why, is_mistake = fault
                message = f"the rule `{rule.effect} {rule.action} {rule.resource!r}` can match nothing: {why}"
                error = is_mistake and rule.effect != "allow"
                if place := re.fullmatch(r"(.*\.(?:jsonc?|md)):([0-9]+)", rule.source or "", re.IGNORECASE):
                    yield Problem(message, place[1], int(place[2]), error=error)
                else:
                    yield Problem(f"in {rule.source or owner}, {message}", error=error)

    def _fault(self, rule: Rule) -> tuple[str, bool] | None:
        """Why it matches nothing, and whether that is a mistake, and not a rule for a tool that is absent here."""
        action = rule.action
        if action in self._known:
            if action in self._with_resources or matches(rule.resource, "*"):
                return None if rule.resource else ("its resource is empty", True)
            return None if self._open_ended else ("its tool names no resources, so write '*'", True)
        if is_wild(action) and any(matches(action, known) for known in self._known):
            return None
        start = re.split(r"[*?]", action)[0]
        if any(start.startswith(each) or (start != action and each.startswith(start)) for each in self._awaited):
            return None
        if judged_as := self._by_tool.get(action) or ACTIONS.get(action):
            return f"{action} is judged as the action {judged_as!r}", True
        as_long = [each for each in (*self._known, *ACTIONS) if abs(len(each) - len(action.strip())) <= 1]
        if action not in _ONLY_OPENCODES and (close := get_close_matches(action.lower(), as_long, 1, 0.75)):
            return f"no tool has that action. Did you mean {ACTIONS.get(close[0], close[0])!r}?", True
        return None if self._open_ended and action not in _ONLY_OPENCODES else ("no tool here has that action", False)
