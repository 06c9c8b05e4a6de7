"""Rulebook: the rules that bind one agent in one session, and what they say of an action on a resource."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from attrs import field, frozen

from plugscope_api import Rule

from ..config.patterns import DOTENV, matches

STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
Rules = tuple[Rule, ...]
Applies = Callable[[Rule], bool]

K = TypeVar("K")
V = TypeVar("V")

_MAX_KEPT = 1024
_REWRITTEN = ("~", "$HOME", "./")
_DEFAULT = "the defaults"
DEFAULTS: Rules = (
    Rule("*", "*", "allow", _DEFAULT),
    *(Rule(action, "*", "ask", _DEFAULT) for action in ("edit", "shell", "external_directory")),
    *(Rule("read", pattern, "ask", _DEFAULT) for pattern in DOTENV),
    Rule("read", "*.env.example", "allow", _DEFAULT),
)


class Definition(NamedTuple):
    """An agent's rules: those that plugins gave it, and those from config."""

    given: Rules = ()
    configured: Rules = ()


@frozen(cache_hash=True)
class Rulebook:
    project: Path
    base: Rules
    """The defaults, and plugins' rules."""
    config: Rules
    agent: Definition
    session: Rules
    ancestors: tuple[Definition, ...]
    allowed: set[tuple[str, object]] = field(factory=set, eq=False, repr=False)
    """Accesses already found to be allowed."""
    _by_action: dict[str, list[tuple[str, Rule]]] = field(factory=dict, init=False, eq=False, repr=False)
    _verdicts: dict[frozenset[int], Rule] = field(factory=dict, init=False, eq=False, repr=False)
    """The rule that decides, by the identities of those that match."""

    def rule_for(self, action: str, resource: str, path: str | None = None, *, opaque: bool = False) -> Rule:
        """The rule that decides. For a file, `path` is its absolute form."""
        matching = [
            rule
            for clue, rule in self._about(action)
            if clue in resource
            and not (opaque and rule.effect == "allow" and rule.resource != "*")
            and (matches(rule.resource, resource) if path is None else self._covers(rule.resource, resource, path))
        ]
        ids = frozenset(map(id, matching))
        rule = self._verdicts.get(ids) or _kept(self._verdicts, ids, self._decide(lambda rule: id(rule) in ids))
        if opaque and rule.effect == "allow":
            for _, other in self._about(action):
                if other.effect == "deny" or (other.effect == "ask" and other.resource != "*"):
                    return Rule(action, "*", "ask", f"it cannot be checked against: {other}")
        return rule

    def hides(self, action: str) -> bool:
        # A pattern matches its own text, so each exception to a deny stands for the resources that it covers.
        probes = {"*", *(rule.resource for _, rule in self._about(action) if rule.effect != "deny")}
        return all(self.rule_for(action, probe).effect == "deny" for probe in probes)

    def _decide(self, applies: Applies) -> Rule:
        rule = self._own(self.agent, applies)
        if self.ancestors:
            binding = _last((*self.base, *self.config, *self.session), applies)
            if binding is not None and binding.effect == "deny":
                return binding
            own = _last((*self.agent.given, *self.agent.configured), applies)
            if own is None or own.effect != "allow" or not own.trusted:
                rule = strictest([rule, *filter(None, (self._inherited(each, applies) for each in self.ancestors))])
        return rule

    def _own(self, agent: Definition, applies: Applies) -> Rule:
        rule = _last((*self.base, *agent.given, *self.config, *agent.configured, *self.session), applies)
        assert rule is not None  # the first default matches everything
        # Config that allows editing in general does not mean that a read-only agent may edit.
        if agent.given and not any(each.trusted and applies(each) for each in (*agent.configured, *self.session)):
            rule = strictest([rule, _last(agent.given, applies) or rule])
        return rule

    def _inherited(self, ancestor: Definition, applies: Applies) -> Rule | None:
        if _last((*ancestor.given, *ancestor.configured), applies) is None:
            return None
        return self._own(ancestor, applies)

    def _about(self, action: str) -> list[tuple[str, Rule]]:
        """The rules for an action, each with its clue."""
        if known := self._by_action.get(action):
            return known
        agents = (rule for agent in (self.agent, *self.ancestors) for rules in agent for rule in rules)
        rules = (rule for rule in (*self.base, *self.config, *agents, *self.session) if matches(rule.action, action))
        return _kept(self._by_action, action, [(_clue(rule.resource), rule) for rule in rules])

    def _covers(self, pattern: str, resource: str, path: str) -> bool:
        if pattern.startswith(_REWRITTEN):
            pattern = re.sub(r"^(~|\$HOME)(?=/|$)", lambda _: os.path.expanduser("~"), pattern).removeprefix("./")
        if not pattern.startswith("/"):
            # `**/x` is also written for an `x` at the top.
            return _covers(pattern, resource) or (pattern.startswith("**/") and _covers(pattern[3:], resource))
        return _covers(pattern, path) or _covers(self._resolved(pattern), path)

    def _resolved(self, pattern: str) -> str:
        """Paths are judged with their links followed, so a pattern's own are too, unless the project made them."""
        fixed = re.split(r"/[^/]*[*?]", pattern, maxsplit=1)[0]
        if not fixed or "\0" in fixed or Path(fixed).is_relative_to(self.project):
            return pattern
        return os.path.realpath(fixed) + pattern[len(fixed) :]


def _clue(pattern: str) -> str:
    """Text that is in every resource that the pattern matches. Looking for it rules most patterns out cheaply."""
    if pattern.startswith((*_REWRITTEN, "/")):
        return ""
    return max(re.split(r"[*?/ ]", pattern), key=len)  # a slash or a space beside a wildcard may be absent


def _kept(cache: dict[K, V], key: K, value: V) -> V:
    if len(cache) < _MAX_KEPT:
        cache[key] = value
    return value


def _covers(pattern: str, path: str) -> bool:
    """`folder/*` covers the folder itself, and `folder/` what is in it."""
    if pattern.endswith("/"):
        pattern += "*"
    return matches(pattern, path) or (pattern.endswith(("/*", "/**")) and matches(pattern, f"{path}/"))


def _last(rules: Rules, applies: Applies) -> Rule | None:
    """The last match, except that an untrusted one cannot loosen the last trusted one."""
    untrusted = None
    for rule in reversed(rules):
        if (rule.trusted or untrusted is None) and applies(rule):
            if rule.trusted:
                return rule if untrusted is None else strictest([rule, untrusted])
            untrusted = rule
    return untrusted


def strictest(rules: Sequence[Rule]) -> Rule:
    return max(rules, key=lambda rule: STRICTNESS[rule.effect])


def also(rule: Rule, for_alias: Rule) -> Rule:
    """A rule that singles out another name for the same thing binds too."""
    return rule if for_alias.resource == "*" else strictest([rule, for_alias])
