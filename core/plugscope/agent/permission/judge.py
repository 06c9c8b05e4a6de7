"""Judge: what the newest rules say of an access. It runs no hook, and asks nobody."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from attrs import evolve

from plugscope.kernel import Registry, real
from plugscope_api import AGENTS, RULES, SKILLS, Access, Decision, Denied, LocationRef, Origin, Rule

from ..config import config_in
from ..config.places import user_folders
from ..grants import denials
from ..settings import HostSettings
from .paths import EXTERNAL, READABLE, Paths
from .rulebook import DEFAULTS, AgentRules, Rulebook, also

_CACHED = 1024
_GONE = AgentRules((Rule("*", "*", "deny", "the agent above this one no longer exists"),))


class Judge:
    """A Location's Rulebooks, each kept for as long as its generation is the newest."""

    def __init__(self, registry: Registry, location: LocationRef, settings: HostSettings) -> None:
        self._registry = registry
        self._location = location
        self._settings = settings
        self._generation = -1
        self._books: dict[object, Rulebook] = {}
        self._paths: Paths | None = None

    def book(self, origin: Origin) -> Rulebook:
        """The rules that bind calls on this behalf."""
        generation = self._registry.current
        if generation.number != self._generation:
            self._generation, self._books, self._paths = generation.number, {}, None
        rules = origin.rules + denials(generation, origin.agent)
        key = (origin.agent, rules, origin.ancestors)
        if (book := self._books.get(key)) is None:
            if len(self._books) >= _CACHED:
                self._books.clear()
            given, config = generation[RULES].entries.values(), config_in(generation)
            above = [self._definition(name) or _GONE for name in origin.ancestors]
            if origin.agent is None and (default := self._definition(generation[AGENTS].default)):
                above.append(default)  # its limits bind, and what it alone may do is not lent
            book = self._books[key] = Rulebook(
                self._location.project,
                self._location.directory,
                config.ceilings,
                (*DEFAULTS, *(evolve(e.record, source=e.record.source or f"the plugin {e.owner.id}") for e in given)),
                config.permissions,
                self._definition(origin.agent) or AgentRules(),
                rules,
                tuple(above),
            )
        return book

    def decide(self, book: Rulebook, access: Access) -> Iterator[Decision]:
        """The decisions on an access. One that the tool did not declare has none unless a rule singles it out."""
        if access.basis != "declared" and not (book.restricts(access.action) or book.restricts(EXTERNAL)):
            return  # which saves following its links
        for each in self._decisions(book, access):
            rule = each.rule
            if access.basis == "declared":
                yield each
            elif rule.effect != "allow" and rule not in DEFAULTS and (rule.resource != "*" or each.action == EXTERNAL):
                if access.basis == "guessed" and rule.effect == "deny":
                    rule = book.in_doubt(each.action, rule)
                yield evolve(each, effect=rule.effect, rule=rule)

    @property
    def paths(self) -> Paths:
        """The judge of accesses to files. Ask for a `book` first, which notices a new generation."""
        if self._paths is None:
            generation, settings = self._registry.current, self._settings
            skills, references = generation[SKILLS].records, generation[READABLE].records

            @cache  # there may be a thousand skills, and most paths are inside the project
            def readable() -> list[Path]:
                return [*(real(skill.folder) for skill in skills.values() if skill.folder), *map(Path, references)]

            protected = [*map(real, (settings.data, *user_folders())), *config_in(generation).protected]
            self._paths = Paths(self._location, real(settings.tool_output(self._location)), readable, protected)
        return self._paths

    def _decisions(self, book: Rulebook, access: Access) -> Iterator[Decision]:
        action, resource, plain = access.action, access.resource, not (access.opaque or access.resembles)
        if action in ("read", "edit") and resource != "*" and plain:
            resource = Path(resource)  # as text, "./secret" would pass a rule on "secret"
        if isinstance(resource, Path):
            if "\0" in str(resource):
                raise Denied("A path cannot hold a NUL character")
            yield from self.paths.decide(book, action, resource, opaque=access.opaque)
            return
        rule = book.rule_for(action, resource, opaque=access.opaque, resembles=access.resembles)
        if rule.effect == "allow" and plain and len(resource) < _CACHED and len(book.allowed) < _CACHED:
            book.allowed.add((action, resource))
        for alias in access.aliases:
            rule = also(rule, book.rule_for(action, alias))
        yield Decision(action, resource, rule.effect, rule, access.folders)

    def _definition(self, name: str | None) -> AgentRules | None:
        agent = self._registry.current[AGENTS].records.get(name or "")
        if agent is None:
            return None
        # From the config itself, so that they bind whatever has become of the plugin that applies it.
        entry = config_in(self._registry.current).agents.get(agent.id)
        configured = entry.permissions if entry else ()
        if entry and entry.disabled:
            configured = (Rule("*", "*", "deny", f"config disables the agent {name}"),)
        known = {*configured}
        return AgentRules(tuple(rule for rule in agent.permissions if rule not in known), configured)
