"""Permissions: takes what a call would do past the rules, the `evaluate` hooks and, where they say to ask, a person."""

from __future__ import annotations

import builtins
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from os import DirEntry
from pathlib import Path
from typing import Never

from attrs import evolve

from plugscope.kernel import EventBus, Registry, Values, to_data
from plugscope.store import Database
from plugscope_api import (
    Access,
    Answer,
    Answers,
    BeforeTool,
    Decision,
    Denied,
    Evaluation,
    FormField,
    InvalidAnswers,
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
from ..settings import HostSettings
from .approvals import Answered, Pending, as_answered, unknown
from .judge import Judge
from .questions import Questions
from .rulebook import strictest
from .saved import Saved

_FORM = Rule("question", "*", "ask", "the call has a form to fill in")


class JudgedCall(ToolCall):
    """A call, with the `event` that has its tool's name and its input as the hooks left them."""

    __slots__ = ("answers", "event")
    event: BeforeTool


def as_accesses(action: str, resources: Iterable[str | Path | Access]) -> list[Access]:
    """What a tool names as its resources. With none, it is `*`."""
    return [each if isinstance(each, Access) else Access(action, each) for each in resources] or [Access(action, "*")]


class Permissions:
    """A Location's permissions, and the operations of `ctx.permission`."""

    def __init__(self, registry: Registry, events: EventBus, settings: HostSettings, database: Database) -> None:
        self._registry = registry
        self._settings = settings
        self._judge = Judge(registry, events.location, settings)
        self._questions = Questions(database, events.location)
        self._pending = Pending(events, self._questions)
        # No plugin's id has a space, so none can reach these values by taking the name.
        self._saved = Saved(Values(database, "saved permissions", events.location, "location"))
        self.rules_of: Callable[[str], Awaitable[tuple[Rule, ...] | None]] | None = None
        """Gives the rules that a session has now, if it exists. The sessions set it, since they are built on this."""

    async def check(self, call: JudgedCall, accesses: Sequence[Access], *, late: bool = False) -> None:
        """Raise Denied unless every access is allowed. A `late` check comes well after its step began."""
        if late or call.parent_id is not None:
            await self._catch_up(call)
        allowed, hooked = self._judge.book(call.origin).allowed, self._registry.is_hooked(EVALUATE)
        for access in accesses:
            if access.opaque or access.aliases or access.resembles or (access.action, access.resource) not in allowed:
                break
        else:
            if not hooked:
                return
        decisions, message = self._decide(call, accesses), None
        if hooked:
            decisions, message = await self._evaluate(call, decisions)
        asks = [each for each in decisions if each.effect == "ask"]
        if needs := [each for each in asks if not await self._is_saved(each, call.origin)]:
            await self._approve(call, needs, message)
            await self._recheck(call, accesses, decisions)

    async def fill(self, call: JudgedCall, accesses: Sequence[Access], form: Sequence[FormField]) -> None:
        """Put a form to a person, for a call that has passed `check` with these accesses, and give it the answers."""
        decisions = self._decide(call, accesses)
        needs = [Decision(_FORM.action, field.question, "ask", _FORM) for field in form]
        if (answered := await self._ask(call, needs, form=form)) is None:
            raise Denied(f"{call.event.tool} has questions for the user, and nobody can be asked")
        answer, message = answered
        if answer == "reject":
            raise Denied("The user would not answer" + (f": {message}" if message else "."))
        call.answers = tuple(map(tuple, json.loads(message or "[]")))
        await self._recheck(call, accesses, decisions)

    def readable(self, origin: Origin) -> Callable[[DirEntry[str]], bool]:
        """A test, for any thread, of whether the rules let a file be read without asking. Searches skip the rest."""
        book = self._judge.book(origin)
        return self._judge.paths.reader(book)

    async def hooks_allow(self, call: JudgedCall, path: Path) -> bool:
        """Whether the `evaluate` hooks let a file that is `readable` be read without asking."""
        try:
            reads = [each for each in self._decide(call, [Access("read", path)]) if each.action == "read"]
            decisions, _ = await self._evaluate(call, reads)
        except Denied:
            return False
        return all(each.effect == "allow" for each in decisions)

    def hides(self, action: str, origin: Origin) -> bool:
        """Whether the action is denied for every resource, so that a model should not be shown its tools."""
        return self._judge.book(origin).hides(action)

    def denies(self, action: str, resource: str, origin: Origin) -> bool:
        """Whether a rule denies the action on a text resource."""
        return self._judge.book(origin).rule_for(action, resource).effect == "deny"

    def names(self, action: str, origin: Origin) -> bool:
        """Whether any rule is for this action by name."""
        return self._judge.book(origin).names(action)

    def view(self, origin: Origin) -> object:
        """A hashable value that is equal for two origins only if `hides` is: a key for caching a tool list."""
        return self._judge.book(origin)

    async def judge(self, access: Access, origin: Origin) -> builtins.list[tuple[Decision, bool]]:
        """What the rules say of an access, and whether an "always" answers each ask. Asks nobody, runs no hook."""
        decisions = self._judge.decide(self._judge.book(origin), access)
        return [(each, each.effect == "ask" and await self._is_saved(each, origin)) for each in decisions]

    @implementation()
    async def list(
        self,
        *,
        session_id: str | None = None,
        owner: str | None = None,
        tool: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[Question]:
        if limit is not None and limit < 1:
            raise ValueError(f"`limit` is at least 1, not {limit}")
        return await self._questions.list((), session_id, after, limit, tool=tool, owner=owner)

    @implementation(UnknownQuestion)
    async def reply(self, id: str, answer: Answer, *, message: str | None = None) -> None:
        await self._settle(id, answer, message)

    @implementation(UnknownQuestion, InvalidAnswers)
    async def answer(self, id: str, answers: Sequence[str | Sequence[str]]) -> None:
        await self._settle(id, Answers(answers))

    @implementation(Denied)
    async def require(self, action: str, /, *resources: str | Path | Access) -> None:
        if (lease := self._registry.parent()) is None or lease.call is None:
            raise RuntimeError("permission.require works on behalf of a tool call: use it in a tool, or in its hooks")
        await lease.call.require(action, *resources)

    @implementation()
    async def saved(self) -> builtins.list[tuple[str, str]]:
        return await self._saved.list()

    @implementation()
    async def forget(self, action: str | None = None, resource: str | None = None) -> None:
        await self._saved.remove(action, resource)

    async def _catch_up(self, call: ToolCall) -> None:
        """Give a call its session's rules as they are now, and not as they were when its step began."""
        if call.session_id is not None and self.rules_of is not None:
            rules = await self.rules_of(call.session_id)
            call.origin = call.origin if rules is None else evolve(call.origin, rules=rules)  # type: ignore[misc]

    def _decide(self, call: JudgedCall, accesses: Iterable[Access]) -> builtins.list[Decision]:
        """Raises Denied at the first deny."""
        book = self._judge.book(call.origin)
        decisions = [*dict.fromkeys(each for access in accesses for each in self._judge.decide(book, access))]
        for each in decisions:
            if each.effect == "deny":
                raise Denied(f"{call.event.tool} may not {_what(each)}, by the rule: {each.rule}")
        return decisions

    async def _recheck(self, call: JudgedCall, accesses: Iterable[Access], before: Iterable[Decision]) -> None:
        """An answer can take hours, in which a rule may be added or a link may come to lead elsewhere."""
        await self._catch_up(call)
        if not {each.key for each in before}.issuperset(each.key for each in self._decide(call, accesses)):
            raise Denied(f"A path for {call.event.tool} came to lead elsewhere while the question was open. Try again.")

    async def _evaluate(
        self, call: JudgedCall, decisions: Sequence[Decision]
    ) -> tuple[builtins.list[Decision], str | None]:
        """The decisions as the hooks leave them, and what the hooks said of those that ask."""
        results: builtins.list[Decision] = []
        tool, said, binding = call.event.tool, [], self._judge.book(call.origin).binding
        about = (tool, call.id, call.session_id, call.agent, call.caller, to_data(call.event.input))
        for action in dict.fromkeys(each.action for each in decisions):
            group = [each for each in decisions if each.action == action]
            effect, resources = strictest([each.rule for each in group]).effect, tuple(each.resource for each in group)
            event = await self._registry.fire(EVALUATE, Evaluation(action, resources, effect, None, *about))
            if event.effect == "deny":
                raise Denied(event.message or f"{tool} may not {_what(group[0])}, by a plugin's evaluate hook")
            if event.effect != effect:
                rule = Rule(action, "*", event.effect, event.message or "a plugin's evaluate hook")
                group = [d if d.rule in binding else evolve(d, effect=event.effect, rule=rule) for d in group]
            said += [event.message] if event.message and event.effect == "ask" else []
            results += group
        return results, "\n".join(dict.fromkeys(said)) or None

    async def _approve(self, call: JudgedCall, needs: Sequence[Decision], said: str | None) -> None:
        tool, first = call.event.tool, needs[0]
        if (answered := await self._ask(call, needs, said)) is None:
            more = f"\n{said}" if said and said != first.rule.source else ""
            raise Denied(
                f"{tool} needs approval to {_what(first)}, and nobody can be asked. The rule is: {first.rule}{more}"
            )
        answer, message = answered
        if answer == "reject":
            raise Denied(f"The user refused to let {tool} {_what(first)}" + (f": {message}" if message else "."))
        if answer == "always" and callable(self._settings.ask):
            await self._save(needs)

    async def _ask(
        self, call: JudgedCall, needs: Sequence[Decision], message: str | None = None, form: Sequence[FormField] = ()
    ) -> Answered | None:
        for each in lease.chain() if (lease := self._registry.parent()) else ():
            each.expect(())  # a person may take hours, and no reload should wait for that
        about = (call.id, call.session_id, call.agent, call.caller, to_data(call.event.input))
        question = Question("", call.event.tool, tuple(needs), *about, message, tuple(form))
        return await self._pending.ask(question, self._settings.ask)

    async def _settle(self, id: str, given: Answer | Answers, message: str | None = None) -> None:
        question = await self._pending.get(id)
        answer, message = as_answered(question, given, message)
        if answer == "always":
            await self._save(question.needs, id)
        if not await self._pending.settle(id, answer, message):
            raise unknown(id)

    async def _is_saved(self, need: Decision, origin: Origin) -> bool:
        if need.rule in self._judge.book(origin).binding:
            return False
        return self._may_save(need) and await self._saved.covers(need)

    def _may_save(self, need: Decision) -> bool:
        return config_in(self._registry.current).may_save(need.action, need.resource)

    async def _save(self, needs: Iterable[Decision], asked_by: str | None = None) -> None:
        """Allow these for good, and so answer the other questions that ask for no more."""
        granted = {each.key: each for each in needs if self._may_save(each)}
        for each in granted.values():
            await self._saved.add(each)
        resources = {each.resource for each in granted.values()}
        for other in await self._questions.list(resources, None, None, None) if granted else ():
            if other.id != asked_by and not other.form and all(each.key in granted for each in other.needs):
                await self._pending.settle(other.id, "once")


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
