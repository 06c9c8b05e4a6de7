"""A turn's steps: show the model the conversation, store what it says, run its calls, and store their results."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping, Sequence
from copy import deepcopy
from itertools import count
from math import inf
from time import monotonic
from typing import Any

import anyio.lowlevel
from attrs import evolve, frozen

from plugscope.kernel import EventBus, Generation, Registry, logger
from plugscope_api import (
    AGENTS,
    Agent,
    ContextOverflow,
    Message,
    ModelError,
    ModelReply,
    Origin,
    Reasoning,
    ReasoningDelta,
    Reply,
    Session,
    SessionCompacted,
    SessionError,
    SessionEvent,
    StepContext,
    StepEnded,
    StepStarted,
    Text,
    TextDelta,
    ToolSpec,
    TurnEnded,
    UnknownAgent,
    Usage,
)
from plugscope_api.agent.session_hooks import CONTEXT, REQUEST
from plugscope_api.lowlevel import suggest

from ..config import config_in
from ..models import Choice, Models
from ..models.sizes import estimate_tokens, unanswered
from ..tools import ToolPath
from .calls import Calls, Surroundings
from .catalog import Catalog
from .claims import Claim
from .generator import TextGenerator
from .history import History
from .records import new_id
from .steering import take_steering
from .step import Step

DEFAULT_STEPS = 1000
_SLICE_SECONDS = 0.005  # as long as Python lets one thread run
_BUFFER_TOKENS = 20_000
_KEEP_TOKENS = 15_000
_LAST_STEP = "This is the last step that you are allowed. Call no tool: say what you have done and what remains."


@frozen
class Services:
    """What every turn in a Location works with."""

    registry: Registry
    events: EventBus
    tools: ToolPath
    models: Models
    catalog: Catalog
    generator: TextGenerator

    def emit(self, kind: type[SessionEvent], session_id: str, *fields: Any, turn_id: str | None = None) -> None:
        """Publish an event, which is not even built if nobody listens."""
        if self.events.heard:
            self.events.emit(kind(self.events.location, session_id, *fields, turn_id=turn_id))


def find_agent(generation: Generation, id: str | None) -> Agent:
    """The agent with this id, or else the default. Where there is none at all, one with no id and no settings."""
    agents = generation[AGENTS]
    if (id := id or agents.default) is None:
        return Agent("")
    if id not in agents.records:
        raise UnknownAgent(f"There is no agent {id!r}.{suggest(id, [*agents.records])}")
    agent: Agent = agents.records[id]
    return agent


class Loop:
    """One running turn."""

    # Those of the step under way.
    agent: Agent
    choice: Choice
    origin: Origin

    def __init__(self, services: Services, claim: Claim, session: Session, history: History) -> None:
        self._services = services
        self._claim = claim
        self._session = session
        self._history = history
        self._heard = claim.number
        """The session's revision when we last caught up with it."""
        self._usage = Usage()
        self._ids = map(f"{new_id('msg')}_{{}}".format, count())
        self._yielded = monotonic()
        self._chosen_by: object = None
        self._tool_lists: tuple[object, object, object] = (None, None, None)
        self._taken: dict[str, str | None] = {}
        self._around = Surroundings(services.tools, services.events, claim, history, self._emit)
        self._calls: Calls | None = None
        self.model: str | None = None
        """The model that the step under way asked for, with its variant. None is the default."""

    async def answer(self, prompt: Message) -> Reply:
        """Take steps until the model has no more calls to make."""
        return await self._settling(self._take_steps(prompt, 0))

    async def resume(self, step: Step) -> Reply:
        """Go on from the last step, which another Loop took. Some of its calls may have yet to run."""
        return await self._settling(self._resume(step))

    async def _settling(self, steps: Awaitable[Reply]) -> Reply:
        try:
            return await steps
        except BaseException as error:
            if self._calls:
                await self._calls.settle_unrun(self.origin, error)
            raise

    async def _resume(self, step: Step) -> Reply:
        steps, usage, last = self._claim.progress
        message, self._usage = step.message, Usage(**usage)
        reply = Reply(message.text, message.model or "", self._usage, steps)
        if not step.slots:
            return reply
        with await self._services.registry.lease() as lease:
            self._choose(lease.generation)
            self.origin, self._calls = evolve(self.origin, message_id=message.id), Calls(self._around, step)
            if await self._calls.resume(self.origin):
                return evolve(reply, finish="rejected")
        return evolve(reply, finish="steps") if last else await self._take_steps(None, steps)

    async def _take_steps(self, prompt: Message | None, steps: int) -> Reply:
        registry, rejected = self._services.registry, False
        while True:
            steps += 1
            if self._claim.revision > self._heard:
                await self._catch_up()
            with await registry.lease() as lease:
                if self._claim.stop.cancel_called:
                    await anyio.lowlevel.checkpoint()
                self._choose(lease.generation)
                if prompt and steps == 1 and self._session.title is None:
                    title, self._usage = await self._services.generator.title(self.choice, self.origin, prompt)
                    await self._services.catalog.update(self._session.id, title=title)
                last = steps >= (self.agent.steps or DEFAULT_STEPS)
                offered = self._services.tools.offered(lease.generation, self.origin)
                context, reply = await self._ask_within_limit(offered, last)
                self._claim.progress = (steps, self._usage + reply.usage, last)
                message, calls = await self._record(reply, self._withheld(offered, context))
                if calls:
                    if self._claim.revision > self._heard:  # the rules may have changed while the model was writing
                        session = await self._services.catalog.require(self._session.id)
                        self.origin = evolve(self.origin, rules=session.rules)
                    rejected = await self._run_calls(calls)
            if last or rejected or not (calls or (self._claim.revision > self._heard and await self._catch_up())):
                finish = "rejected" if rejected else "steps" if calls else reply.finish
                return Reply(message.text, self.choice.model.id, self._usage, steps, finish, reply.replay)

    async def compact(self) -> Reply:
        """Put a summary in place of the whole conversation."""
        if not self._history.messages:
            raise SessionError("Nothing has been said since the session began or was last compacted.")
        with await self._services.registry.lease() as lease:
            self._choose(lease.generation)
            limit = self.choice.input_limit or 4 * self._history.tokens()
            return await self._summarise(len(self._history.messages), limit)

    async def _catch_up(self) -> bool:
        """Between steps, take in what others have done to the session. Says whether a prompt has joined the turn."""
        claim, self._heard = self._claim, self._claim.revision
        self._session = await self._services.catalog.require(self._session.id)
        await self._history.take_notes(claim)
        joined = await take_steering(claim, self._history)
        for turn in joined:
            self._services.emit(TurnEnded, self._session.id, turn)
        return bool(joined)

    def _choose(self, generation: Generation) -> None:
        request, session = self._claim.request, self._session
        if self._chosen_by != (chosen_by := (generation, session)):
            agent = self.agent = find_agent(generation, request.agent or session.agent)
            self.model = request.model or (request.agent and agent.model) or session.model or agent.model
            self.choice, self._chosen_by = self._services.models.choose(generation, self.model), chosen_by
        self.origin = Origin(
            session.id, next(self._ids), self.agent.id or None, request.caller, session.rules, session.ancestors
        )

    async def _ask_within_limit(self, tools: Sequence[ToolSpec], last: bool) -> tuple[StepContext, ModelReply]:
        config, history = config_in(self._services.registry.current).compaction, self._history
        if config.auto and (limit := self.choice.input_limit):
            buffer = min(_BUFFER_TOKENS, limit // 4) if config.buffer is None else config.buffer
            if history.tokens() > limit - buffer and self._could_fit(unanswered(history.messages)):
                try:
                    await self._shrink(limit, config.keep.tokens)
                except ModelError as error:  # the request may fit all the same
                    logger(session=self._session.id).warning("not compacted", error=str(error))
        try:
            return await self._ask(tools, last)
        except ContextOverflow:
            limit = min(history.tokens(), self.choice.input_limit or history.tokens())
            if not (config.auto and self._could_fit(history.messages[-1:])):
                raise
            if not await self._shrink(limit, config.keep.tokens):
                raise
        return await self._ask(tools, last)

    def _could_fit(self, messages: Sequence[Message]) -> bool:
        """If not, a summary would lose the history for nothing."""
        return sum(map(estimate_tokens, messages)) <= (self.choice.input_limit or inf)

    async def _shrink(self, limit: int, keep: int | None) -> bool:
        cut = self._history.cut(min(_KEEP_TOKENS, limit // 4) if keep is None else min(keep, limit // 2))
        if cut:
            await self._summarise(cut, limit)
        return bool(cut)

    async def _summarise(self, cut: int, limit: int) -> Reply:
        summary = await self._services.generator.summary(self.choice, self.origin, self._history.shown(cut), limit)
        await self._history.summarise(self._claim, cut, summary.text)
        self._usage += summary.usage
        self._services.emit(SessionCompacted, self._session.id, summary.text)
        return summary

    async def _ask(self, tools: Sequence[ToolSpec], last: bool) -> tuple[StepContext, ModelReply]:
        services, agent, choice, origin = self._services, self.agent, self.choice, self.origin
        system = [agent.system] if agent.system else []
        if last:
            system.append(_LAST_STEP)
        options = deepcopy(dict(agent.body)) if agent.body else {}
        context = StepContext(choice.provider, choice.model, origin, system, self._history.shown(), options, tools)
        if services.registry.is_hooked(CONTEXT):
            await services.registry.fire(CONTEXT, context)
        if services.registry.is_hooked(REQUEST):
            await services.registry.fire(REQUEST, context)
        services.emit(
            StepStarted, self._session.id, origin.message_id, origin.agent, choice.model.id, choice.model.replay
        )
        return context, await services.models.complete(choice, context, context.tools, agent.headers, self._stream)

    def _stream(self, delta: Text | Reasoning) -> None:
        kind = TextDelta if isinstance(delta, Text) else ReasoningDelta
        self._services.emit(kind, self._session.id, self.origin.message_id, delta.text)

    async def _record(self, reply: ModelReply, tools: Mapping[str, str | None]) -> tuple[Message, Calls]:
        history = self._history
        parts = history.with_distinct_ids(reply.parts)
        id, model = self.origin.message_id or "", self.choice.model.id
        message = Message("assistant", parts, id, model, reply.usage, omissions=reply.omissions)
        calls = self._calls = Calls.of(self._around, message, tools)  # a write that is cancelled still commits
        await self._claim.append(history.row(message, history.next), *calls.statements())
        history.messages.append(message)
        self._usage += reply.usage
        self._services.emit(StepEnded, self._session.id, message)
        return message, calls

    def _withheld(self, offered: Sequence[ToolSpec], context: StepContext) -> Mapping[str, str | None]:
        """The tools that hooks took away from the model. Worked out again only if the lists are not the same tuples."""
        if context.tools is offered:
            return {}
        lists = (offered, tuple(context.tools), tuple(context.unlisted))
        before = self._tool_lists
        if lists[0] is not before[0] or lists[1] is not before[1] or lists[2] is not before[2]:
            self._tool_lists = lists
            shown = {spec.id for spec in (*context.tools, *context.unlisted)}
            self._taken = {spec.id: None for spec in offered if spec.id not in shown}
        return self._taken

    async def _run_calls(self, calls: Calls) -> bool:
        # Start no call once cancelled. Where no part of a step waits, also let other tasks run now and then.
        if monotonic() - self._yielded < _SLICE_SECONDS:
            await anyio.lowlevel.checkpoint_if_cancelled()
        else:
            await anyio.lowlevel.checkpoint()
            self._yielded = monotonic()
        return await calls.run(self.origin)

    def _emit(self, kind: type[SessionEvent], *fields: Any) -> None:
        self._services.emit(kind, self._session.id, *fields, turn_id=self._claim.turn.id)
