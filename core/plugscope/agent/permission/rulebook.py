"""Rulebook: the rules that bind one agent in one session, and what they say of an action on a resource."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

from attrs import field, frozen

from plugscope_api import Rule

from ..config.patterns import DOTENV, is_wild, matches

STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
Rules = tuple[Rule, ...]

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


class AgentRules(NamedTuple):
    """An agent's rules: those that plugins gave it, and those from config."""

    given: Rules = ()
    configured: Rules = ()


_Placed = tuple[int, int, str, Rule]
"""A rule's number in the book, that of its source, its clue, and the rule."""
_ByPattern = dict[str, list[tuple[int, int, Rule]]]


@frozen(cache_hash=True)
class Rulebook:
    """The rules that bind one agent in one session, by where they come from."""

    project: Path
    base: Rules
    """The defaults, and plugins' rules."""
    config: Rules
    agent: AgentRules
    session: Rules
    ancestors: tuple[AgentRules, ...]
    allowed: set[tuple[str, object]] = field(factory=set, eq=False, repr=False)
    """Accesses already found to be allowed."""
    _by_action: dict[str, list[_Placed]] = field(factory=dict, init=False, eq=False, repr=False)
    _verdicts: dict[tuple[int, ...], Rule] = field(factory=dict, init=False, eq=False, repr=False)
    """The rule that decides, by the numbers of those that match."""

    def rule_for(self, action: str, resource: str, path: str | None = None, *, opaque: bool = False) -> Rule:
        """The rule that decides. For a file, `path` is its absolute form."""
        matching = {
            number: (source, rule)
            for number, source, clue, rule in self._about(action)
            if clue in resource
            and not (opaque and rule.effect == "allow" and rule.resource != "*")
            and (matches(rule.resource, resource) if path is None else self._covers(rule.resource, resource, path))
        }
        numbers = tuple(matching)
        rule = self._verdicts.get(numbers) or _kept(self._verdicts, numbers, self._decide(matching.values()))
        if opaque and rule.effect == "allow":
            for *_, other in self._about(action):
                if other.effect == "deny" or (other.effect == "ask" and other.resource != "*"):
                    return Rule(action, "*", "ask", f"it cannot be checked against: {other}")
        return rule

    def hides(self, action: str) -> bool:
        """Whether the action is denied for every resource."""
        if self.rule_for(action, "*").effect != "deny":
            return False
        # A pattern matches its own text, so each exception to a deny stands for the resources that it covers.
        probes = {rule.resource for *_, rule in self._about(action) if rule.effect != "deny"}
        return all(self.rule_for(action, probe).effect == "deny" for probe in probes)

    def _decide(self, matching: Iterable[tuple[int, Rule]]) -> Rule:
        sources: list[Rules] = [()] * len(self._sources)
        for source, placed in groupby(matching, itemgetter(0)):
            sources[source] = tuple(rule for _, rule in placed)
        base, config, *agents, session = sources
        agent, *ancestors = map(AgentRules, agents[::2], agents[1::2])
        return _verdict(base, config, agent, session, ancestors)

    def _about(self, action: str) -> list[_Placed]:
        """The rules for an action, in order."""
        if known := self._by_action.get(action):
            return known
        plain, wild = self._index
        found = chain(plain.get(action, ()), *(placed for pattern, placed in wild.items() if matches(pattern, action)))
        about = [(number, source, _clue(rule.resource), rule) for number, source, rule in sorted(found)]
        return _kept(self._by_action, action, about)

    @cached_property
    def _sources(self) -> list[Rules]:
        return [self.base, self.config, *chain(self.agent, *self.ancestors), self.session]

    @cached_property
    def _index(self) -> tuple[_ByPattern, _ByPattern]:
        """The rules that name one action, and those with a wildcard, which alone have to be tried on each."""
        plain: _ByPattern = {}
        wild: _ByPattern = {}
        placed = ((source, rule) for source, rules in enumerate(self._sources) for rule in rules)
        for number, (source, rule) in enumerate(placed):
            (wild if is_wild(rule.action) else plain).setdefault(rule.action, []).append((number, source, rule))
        return plain, wild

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


def _verdict(base: Rules, config: Rules, agent: AgentRules, session: Rules, ancestors: Sequence[AgentRules]) -> Rule:
    """Of rules that all match, the one that decides."""

    def of(agent: AgentRules) -> Rule:
        rule = _last(*base, *agent.given, *config, *agent.configured, *session)
        assert rule is not None  # the first default matches everything
        # Config that allows editing in general does not mean that a read-only agent may edit.
        if not any(each.trusted for each in (*agent.configured, *session)):
            rule = strictest([rule, _last(*agent.given) or rule])
        return rule

    rule = of(agent)
    if ancestors:
        binding = _last(*base, *config, *session)
        if binding is not None and binding.effect == "deny":
            return binding
        own = _last(*agent.given, *agent.configured)
        if own is None or own.effect != "allow" or not own.trusted:
            rule = strictest([rule, *(of(each) for each in ancestors if each.given or each.configured)])
    return rule


def _last(*rules: Rule) -> Rule | None:
    """The last one, except that an untrusted one cannot loosen the last trusted one."""
    if not rules:
        return None
    trusted = next((rule for rule in reversed(rules) if rule.trusted), rules[-1])
    return strictest([trusted, rules[-1]])


def strictest(rules: Sequence[Rule]) -> Rule:
    """The first of the rules that allow least."""
    return max(rules, key=lambda rule: STRICTNESS[rule.effect])


def also(rule: Rule, for_alias: Rule) -> Rule:
    """A rule that singles out another name for the same thing binds too."""
    return rule if for_alias.resource == "*" else strictest([rule, for_alias])
