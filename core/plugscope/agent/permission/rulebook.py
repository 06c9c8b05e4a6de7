"""Rulebook: the rules that bind one agent in one session, and what they say of an action on a resource."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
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
_Matching = dict[int, tuple[int, Rule]]
"""By its number, each rule that matches, after that of its source."""
_ByPattern = dict[str, list[tuple[int, int, Rule]]]


@frozen(cache_hash=True)
class Rulebook:
    """The rules that bind one agent in one session, by where they come from."""

    project: Path
    directory: Path
    ceilings: tuple[Rules, ...]
    """Policies. In each group the last rule that matches counts, and nothing loosens it."""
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

    def rule_for(
        self,
        action: str,
        resource: str,
        path: str | None = None,
        *,
        opaque: bool = False,
        resembles: Callable[[str], bool] | None = None,
    ) -> Rule:
        """The rule that decides. For a file, `path` is its absolute form. See Access for the rest."""
        matching = {
            number: (source, rule)
            for number, source, clue, rule in self._about(action)
            if clue in resource
            and not (opaque and rule.effect == "allow" and rule.resource != "*")
            and (matches(rule.resource, resource) if path is None else self._covers(rule, resource, path))
        }
        rule = self._verdict(matching)
        if not (opaque or resembles) or rule.effect == "deny":
            return rule
        feared = next(self._feared(action, matching, None if opaque else resembles), None)
        if feared and (rule.effect == "allow" or feared in self.binding or (not opaque and rule in DEFAULTS)):
            return self.in_doubt(action, feared, opaque=opaque)
        return rule

    def in_doubt(self, action: str, feared: Rule, *, opaque: bool = False) -> Rule:
        """The rule that asks about what might fall under this one."""
        why = "it cannot be checked against" if opaque else "it might match"
        rule = Rule(action, "*" if opaque else feared.resource, "ask", f"{why}: {feared}")
        if feared in self.binding:
            self.binding.add(rule)
        return rule

    @cached_property
    def binding(self) -> set[Rule]:
        """The rules that are a policy's or follow from one. No hook or saved answer lifts them."""
        return {rule for group in self.ceilings for rule in group}

    def names(self, action: str) -> bool:
        """Whether any rule is for this action by name."""
        return action in self._index[0]

    def restricts(self, action: str) -> bool:
        """Whether any rule but the defaults denies the action, or asks about it, for some resource."""
        return any(rule.effect != "allow" and rule not in DEFAULTS for *_, rule in self._about(action))

    def hides(self, action: str) -> bool:
        """Whether the action is denied for every resource."""
        if self.rule_for(action, "*").effect != "deny":
            return False
        # A pattern matches its own text, so each exception to a deny stands for the resources that it covers.
        probes = {rule.resource for *_, rule in self._about(action) if rule.effect != "deny"}
        return all(self.rule_for(action, probe).effect == "deny" for probe in probes)

    def _feared(self, action: str, matching: _Matching, resembles: Callable[[str], bool] | None) -> Iterator[Rule]:
        """The denies and narrow asks that a resource might fall under: those that it resembles, or else all."""
        for number, source, _, rule in self._about(action):
            if rule.effect == "allow" or (rule.effect == "ask" and rule.resource == "*"):
                continue
            if resembles is None:
                yield rule
            elif number not in matching and rule not in DEFAULTS and resembles(rule.resource):
                verdict = self._verdict(dict(sorted({**matching, number: (source, rule)}.items())))
                if verdict == rule:  # no later rule overrides it
                    yield rule

    def _verdict(self, matching: _Matching) -> Rule:
        numbers = tuple(matching)
        return self._verdicts.get(numbers) or _kept(self._verdicts, numbers, self._decide(matching.values()))

    def _decide(self, matching: Iterable[tuple[int, Rule]]) -> Rule:
        sources: list[Rules] = [()] * len(self._sources)
        for source, placed in groupby(matching, itemgetter(0)):
            sources[source] = tuple(rule for _, rule in placed)
        ceilings = [group[-1] for group in sources[: len(self.ceilings)] if group and group[-1].effect != "allow"]
        base, config, *agents, session = sources[len(self.ceilings) :]
        agent, *ancestors = map(AgentRules, agents[::2], agents[1::2])
        return strictest([*ceilings, _in_order(base, config, agent, session, ancestors)])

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
        return [*self.ceilings, self.base, self.config, *chain(self.agent, *self.ancestors), self.session]

    @cached_property
    def _index(self) -> tuple[_ByPattern, _ByPattern]:
        """The rules that name one action, and those with a wildcard, which alone have to be tried on each."""
        plain: _ByPattern = {}
        wild: _ByPattern = {}
        placed = ((source, rule) for source, rules in enumerate(self._sources) for rule in rules)
        for number, (source, rule) in enumerate(placed):
            (wild if is_wild(rule.action) else plain).setdefault(rule.action, []).append((number, source, rule))
        return plain, wild

    def _covers(self, rule: Rule, resource: str, path: str) -> bool:
        pattern = rule.resource
        if pattern.startswith(_REWRITTEN):
            pattern = re.sub(r"^(~|\$HOME)(?=/|$)", lambda _: os.path.expanduser("~"), pattern).removeprefix("./")
        if not pattern.startswith("/"):
            # `**/x` is also written for an `x` at the top.
            if _covers(pattern, resource) or (pattern.startswith("**/") and _covers(pattern[3:], resource)):
                return True
            return self._below is not None and resource != path and self._covers_from_directory(rule, pattern, path)
        return _covers(pattern, path) or _covers(self._resolved(pattern), path)

    @cached_property
    def _below(self) -> str | None:
        """The directory and a slash, if that is not the project's root."""
        return None if self.directory == self.project else os.path.join(self.directory, "")

    def _covers_from_directory(self, rule: Rule, pattern: str, path: str) -> bool:
        """A subfolder's rules mean the same in a repository as outside one. Another folder's allow does not spread."""
        assert self._below is not None
        if rule.effect == "allow" and not (rule.source or "").startswith(self._below):
            return False
        if pattern.startswith("../"):
            return _covers(pattern, os.path.relpath(path, self._below))
        return path.startswith(self._below) and _covers(pattern, path[len(self._below) :])

    def _resolved(self, pattern: str) -> str:
        """Paths are judged with their links followed, so a pattern's own are too, unless the project made them."""
        fixed = re.split(r"/[^/]*[*?]", pattern, maxsplit=1)[0]
        if not fixed or "\0" in fixed or Path(fixed).is_relative_to(self.project):
            return pattern
        return os.path.realpath(fixed) + pattern[len(fixed) :]


def _clue(pattern: str) -> str:
    """Text that is in every resource that the pattern matches. Looking for it rules most patterns out cheaply."""
    if pattern.startswith((*_REWRITTEN, "/", "../")):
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


def _in_order(base: Rules, config: Rules, agent: AgentRules, session: Rules, ancestors: Sequence[AgentRules]) -> Rule:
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
