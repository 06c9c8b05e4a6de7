"""Permissions: judges what a call would do by the newest rules, and asks where they say to."""

from __future__ import annotations

import builtins
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from functools import cache
from os import DirEntry, urandom
from pathlib import Path
from typing import Never

from attrs import evolve

from plugscope.kernel import EventBus, Registry, Values, real
from plugscope.store import Database
from plugscope_api import (
    AGENTS,
    RULES,
    SKILLS,
    Access,
    Answer,
    Decision,
    Denied,
    Evaluation,
    Origin,
    PermissionOperations,
    Question,
    Rule,
    ToolCall,
    UnknownQuestion,
    implementation,
)
from plugscope_api.agent.permission import EVALUATE
from plugscope_runtime import Gen, Need, effect, layer, need

from ..config import config_in
from ..config.loading import user_folders
from ..settings import HostSettings
from .approvals import Pending, Saved, checked, unknown
from .paths import READABLE, Paths
from .questions import Questions
from .rulebook import DEFAULTS, AgentRules, Rulebook, also, strictest

_CACHED = 1024
_GONE = AgentRules((Rule("*", "*", "deny", "the agent above this one no longer exists"),))


class Permissions:
    def __init__(self, registry: Registry, events: EventBus, settings: HostSettings, database: Database) -> None:
        self._registry = registry
        self._location = events.location
        self._settings = settings
        self._pending = Pending(events, Questions(database, events.location))
        # No plugin's id has a space, so none can reach these values by taking the name.
        self._saved = Saved(Values(database, "saved permissions", events.location, "location"))
        self.rules_of: Callable[[str], Awaitable[tuple[Rule, ...] | None]] | None = None
        """Gives the rules that a session has now, if it exists. The sessions set it, since they are built on this."""
        self._generation = -1
        self._books: dict[object, Rulebook] = {}
        self._paths: Paths | None = None

    async def check(self, tool: str, accesses: Sequence[Access], call: ToolCall, input: object) -> None:
        """Return if every access is allowed, and raise Denied if not."""
        if call.parent_id is not None:
            await self._catch_up(call)
        allowed = self._book(call.origin).allowed
        for access in accesses:
            if access.opaque or access.aliases or (access.action, access.resource) not in allowed:
                break
        else:
            if not self._registry.is_hooked(EVALUATE):
                return
        decisions = self._decide(tool, accesses, call.origin)
        if self._registry.is_hooked(EVALUATE):
            decisions = await self._evaluate(tool, decisions, call)
        if needs := [each for each in decisions if each.effect == "ask" and not await self._saved.covers(each)]:
            await self._ask(tool, needs, call, input)
            await self._catch_up(call)
            # An answer can take hours, in which a rule may be added or a link may come to lead elsewhere.
            judged = {(each.action, each.resource) for each in decisions}
            if any((each.action, each.resource) not in judged for each in self._decide(tool, accesses, call.origin)):
                raise Denied(f"A path for {tool} came to lead elsewhere while the question was open. Try again.")

    async def _catch_up(self, call: ToolCall) -> None:
        """Give a call its session's rules as they are now, and not as they were when its step began."""
        if call.session_id is not None and self.rules_of is not None:
            rules = await self.rules_of(call.session_id)
            call.origin = call.origin if rules is None else evolve(call.origin, rules=rules)  # type: ignore[misc]

    def readable(self, origin: Origin) -> Callable[[DirEntry[str]], bool]:
        """A test, for any thread, of whether the rules let a file be read without asking. Searches skip the rest."""
        book = self._book(origin)
        return self._path_judge().reader(book)

    def hides(self, action: str, origin: Origin) -> bool:
        """Whether the action is denied for every resource, so that a model should not be shown its tools."""
        return self._book(origin).hides(action)

    def denies(self, action: str, resource: str, origin: Origin) -> bool:
        return self._book(origin).rule_for(action, resource).effect == "deny"

    def view(self, origin: Origin) -> object:
        """A hashable value that is equal for two origins only if `hides` is: a key for caching a tool list."""
        return self._book(origin)

    async def judge(self, access: Access, origin: Origin) -> builtins.list[tuple[Decision, bool]]:
        """What the rules say of an access, and whether an "always" answers each ask. Asks nobody, runs no hook."""
        decisions = self._decisions(self._book(origin), access)
        return [(each, each.effect == "ask" and await self._saved.covers(each)) for each in decisions]

    @implementation()
    async def list(self, *, session_id: str | None = None) -> builtins.list[Question]:
        return [question for question in await self._pending.list() if session_id in (None, question.session_id)]

    @implementation(UnknownQuestion)
    async def reply(self, id: str, answer: Answer, *, message: str | None = None) -> None:
        question = await self._pending.get(id)
        if checked(answer) == "always":
            await self._save(question)
        if not await self._pending.settle(id, answer, message):
            raise unknown(id)

    @implementation()
    async def saved(self) -> builtins.list[tuple[str, str]]:
        return await self._saved.list()

    @implementation()
    async def forget(self, action: str | None = None, resource: str | None = None) -> None:
        for saved_action, saved_resource in await self._saved.list():
            if action in (None, saved_action) and resource in (None, saved_resource):
                await self._saved.remove(saved_action, saved_resource)

    def _decide(self, tool: str, accesses: Iterable[Access], origin: Origin) -> builtins.list[Decision]:
        """Raises Denied at the first deny."""
        book = self._book(origin)
        decisions = [*dict.fromkeys(each for access in accesses for each in self._decisions(book, access))]
        for each in decisions:
            if each.effect == "deny":
                raise Denied(f"{tool} may not {_what(each)}, by the rule: {each.rule}")
        return decisions

    def _decisions(self, book: Rulebook, access: Access) -> Iterator[Decision]:
        action, resource = access.action, access.resource
        if action in ("read", "edit") and resource != "*" and not access.opaque:
            resource = Path(resource)  # as text, "./secret" would pass a rule on "secret"
        if isinstance(resource, Path):
            if "\0" in str(resource):
                raise Denied("A path cannot hold a NUL character")
            yield from self._path_judge().decide(book, action, resource, opaque=access.opaque)
            return
        rule = book.rule_for(action, resource, opaque=access.opaque)
        if rule.effect == "allow" and not access.opaque and len(resource) < _CACHED and len(book.allowed) < _CACHED:
            book.allowed.add((action, resource))
        for alias in access.aliases:
            rule = also(rule, book.rule_for(action, alias))
        yield Decision(action, resource, rule.effect, rule)

    async def _evaluate(self, tool: str, decisions: Sequence[Decision], call: ToolCall) -> builtins.list[Decision]:
        results: builtins.list[Decision] = []
        for action in dict.fromkeys(each.action for each in decisions):
            group = [each for each in decisions if each.action == action]
            effect, resources = strictest([each.rule for each in group]).effect, tuple(each.resource for each in group)
            event = Evaluation(action, resources, effect, None, tool, call.id, call.session_id, call.agent, call.caller)
            await self._registry.fire(EVALUATE, event)
            if event.effect == "deny":
                raise Denied(event.message or f"{tool} may not {_what(group[0])}, by a plugin's evaluate hook")
            if event.effect != effect:
                rule = Rule(action, "*", event.effect, event.message or "a plugin's evaluate hook")
                group = [evolve(each, effect=event.effect, rule=rule) for each in group]
            results += group
        return results

    async def _ask(self, tool: str, needs: Sequence[Decision], call: ToolCall, input: object) -> None:
        ask = self._settings.ask
        for each in lease.chain() if (lease := self._registry.parent()) else ():
            each.expect(())  # a person may take hours, and no reload should wait for that
        id = f"ask_{urandom(12).hex()}"
        question = Question(id, tool, tuple(needs), call.id, call.session_id, call.agent, call.caller, input)
        if (answered := await self._pending.ask(question, ask)) is None:
            raise Denied(
                f"{tool} needs approval to {_what(needs[0])}, and nobody can be asked. The rule is: {needs[0].rule}"
            )
        answer, message = answered
        if answer == "reject":
            raise Denied(f"The user refused to let {tool} {_what(needs[0])}" + (f": {message}" if message else "."))
        if answer == "always" and callable(ask):
            await self._save(question)

    async def _save(self, question: Question) -> None:
        for each in question.needs:
            await self._saved.add(each)
        granted = {(each.action, each.resource) for each in question.needs}
        for other in await self._pending.list(naming={resource for _, resource in granted}):
            if other.id != question.id and granted.issuperset((each.action, each.resource) for each in other.needs):
                await self._pending.settle(other.id, "once")

    def _book(self, origin: Origin) -> Rulebook:
        generation = self._registry.current
        if generation.number != self._generation:
            self._generation, self._books, self._paths = generation.number, {}, None
        key = (origin.agent, origin.rules, origin.ancestors)
        if (book := self._books.get(key)) is None:
            if len(self._books) >= _CACHED:
                self._books.clear()
            given = generation[RULES].entries.values()
            book = self._books[key] = Rulebook(
                self._location.project,
                (*DEFAULTS, *(evolve(e.record, source=e.record.source or f"the plugin {e.owner.id}") for e in given)),
                config_in(generation).permissions,
                self._definition(origin.agent) or AgentRules(),
                origin.rules,
                tuple(self._definition(name) or _GONE for name in origin.ancestors),
            )
        return book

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

    def _path_judge(self) -> Paths:
        if self._paths is None:
            location, settings = self._location, self._settings
            skills, references = self._registry.current[SKILLS].records, self._registry.current[READABLE].records

            @cache  # there may be a thousand skills, and most paths are inside the project
            def readable() -> builtins.list[Path]:
                folders = (skill.folder for skill in skills.values() if skill.folder)
                return [*map(real, (settings.tool_output(location), *folders)), *map(Path, references)]

            self._paths = Paths(
                location.directory,
                location.project,
                readable,
                [*map(real, (settings.data, *user_folders())), *config_in(self._registry.current).protected],
            )
        return self._paths


def _what(decision: Decision) -> str:
    resource = decision.resource if len(decision.resource) <= 200 else f"{decision.resource[:200]}..."
    return f"use {decision.action}" + ("" if resource == "*" else f" on {resource!r}")


@effect
def _build() -> Gen[Permissions, Never, Need[Registry] | Need[EventBus] | Need[HostSettings] | Need[Database]]:
    return Permissions(
        (yield from need(Registry)),
        (yield from need(EventBus)),
        (yield from need(HostSettings)),
        (yield from need(Database)),
    )


live = layer(Permissions).build(_build()).then(layer(PermissionOperations).build(need(Permissions)))
