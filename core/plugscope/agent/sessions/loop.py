"""A turn's steps: get a reply, store it, run its calls, and decide whether to go on."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from itertools import count
from time import monotonic
from typing import Any, Literal

import anyio.lowlevel
import msgspec
from attrs import evolve, frozen

from plugscope.kernel import EventBus, Generation, Registry
from plugscope_api import (
    AGENTS,
    Agent,
    BeforeIdle,
    Message,
    ModelReply,
    Origin,
    Reply,
    Session,
    SessionError,
    SessionEvent,
    SessionNoted,
    StepEnded,
    Text,
    TurnEnded,
    UnknownAgent,
    Usage,
)
from plugscope_api.agent.session_hooks import IDLE
from plugscope_api.lowlevel import suggest
from plugscope_runtime.lowlevel import checkpoint_if_cancelled

from ..grants import GRANTS, require_agent
from ..models import Models, Output, Route
from ..tools import ARRIVALS, ToolPath
from .calls import Calls, Surroundings
from .catalog import Catalog, origin_in
from .claims import HELD, Claim
from .compaction import Compaction
from .generator import TextGenerator
from .history import History, calls_of
from .records import new_id
from .replies import Replies
from .spending import Spending
from .steering import take_steering
from .step import Step

DEFAULT_STEPS = 1000
_SLICE_SECONDS = 0.005  # as long as Python lets one thread run
_QUEUED = "SELECT 1 FROM plugscope_claims WHERE session_id = ? AND number > ? LIMIT 1"
# A write whose outcome is not known may be made again, and must not count twice.
_ONCE = f" AND NOT EXISTS (SELECT 1 FROM plugscope_messages WHERE session_id = ? AND number = ?) AND {HELD}"


@frozen
class Services:
    """What every turn in a Location works with."""

    registry: Registry
    events: EventBus
    tools: ToolPath
    models: Models
    catalog: Catalog
    generator: TextGenerator


def find_agent(generation: Generation, id: str | None) -> Agent:
    """The agent with this id, or else the default. Where there is none at all, one with no id and no settings."""
    agents = generation[AGENTS]
    if (id := id or agents.default) is None:
        return Agent("")
    require_agent(generation, id)
    if id not in agents.records:
        raise UnknownAgent(f"There is no agent {id!r}.{suggest(id, [*agents.records])}")
    agent: Agent = agents.records[id]
    return agent


class Progress(msgspec.Struct, omit_defaults=True):
    """How a turn stands after its last stored step: all that another Loop needs besides the history."""

    steps: int = 0
    last: bool = False
    """Whether that step was the last that its agent allows."""
    usage: Usage = Usage()
    model: str | None = None
    """The model that has taken over from the first."""
    finish: Literal["stop", "length", "refusal"] = "stop"
    replay: bool = False
    output: Any = None
    misfits: int = 0
    withheld: tuple[str, ...] = ()
    """The tools that hooks took out of that step."""


class Loop:
    """One running turn."""

    # Those of the step under way.
    agent: Agent
    origin: Origin

    def __init__(self, services: Services, claim: Claim, session: Session, history: History) -> None:
        self._services = services
        self._claim = claim
        self._session = session
        self._history = history
        self._heard = claim.number
        """The session's revision when we last caught up with it."""
        self._ids = map(f"{new_id('msg')}_{{}}".format, count())
        self._yielded = monotonic()
        self._chosen_by: object = None
        self._calls: Calls | None = None
        self._progress = progress = msgspec.convert(claim.progress or {}, Progress)
        self._spending = Spending(claim.database, session.id, claim.turn.id, claim.request, progress.usage)
        self._route = route = Route(self._spending, progress.model)
        self._output = output = Output(schema, progress.misfits) if (schema := claim.request.schema()) else None
        self._compaction = compaction = Compaction(services.generator, route, claim, history, self._emit)
        self._replies = Replies(services.registry, services.models, route, output, history, compaction, self._emit)
        self._around = Surroundings(services.tools, services.events, claim, history, self._emit)

    @property
    def model(self) -> str | None:
        """The model that the turn is asking, with its variant. None is the default."""
        return self._route.current

    @property
    def withheld(self) -> tuple[str, ...]:
        """The tools that hooks took out of the step whose calls are running, on whichever worker they did so."""
        return self._progress.withheld

    async def answer(self, prompt: Message) -> Reply:
        """Take steps until the model has no more calls to make."""
        return await self._run(partial(self._take_steps, prompt))

    async def resume(self, step: Step) -> Reply:
        """Go on from the last step, which another Loop took. Some of its calls may have yet to run."""
        return await self._run(partial(self._resume, step))

    async def compact(self) -> Reply:
        """Put a summary in place of the whole conversation."""
        if not self._history.messages:
            raise SessionError("Nothing has been said since the session began or was last compacted.")
        return await self._run(self._compact)

    async def _run(self, work: Callable[[], Awaitable[Reply]]) -> Reply:
        token = GRANTS.set(self._claim.request.grants)  # not those of whoever's request happened to start it
        try:
            async with self._spending:
                reply = await work()
                await self._spending.check(more=False)
                return reply
        except BaseException as error:
            if self._calls:
                await self._calls.settle_unrun(self.origin, error)
            raise
        finally:
            GRANTS.reset(token)

    async def _compact(self) -> Reply:
        with await self._services.registry.lease() as lease:
            self._choose(lease.generation)
            summary = await self._route.follow(partial(self._compaction.whole, self.origin))
        return evolve(summary, usage=self._spending.usage)

    async def _resume(self, step: Step) -> Reply:
        request, session, id = self._claim.request, self._session, step.message.id
        # First, since its calls have to settle even if their agent has gone meanwhile.
        self.origin = evolve(origin_in(session, request.agent or session.agent, request.caller), message_id=id)
        self._calls = Calls(self._around, step)
        await self._services.registry.fire(ARRIVALS, None)  # or a call that was approved would find no tool
        with await self._services.registry.lease() as lease:
            self._choose(lease.generation)
            self.origin = evolve(self.origin, message_id=id)
            rejected = await self._calls.resume(self.origin)
        return await self._ending(step.message, rejected) or await self._take_steps(None)

    async def _take_steps(self, prompt: Message | None) -> Reply:
        services = self._services
        while True:
            if self._claim.revision > self._heard:
                await self._catch_up()
            with await services.registry.lease() as lease:
                if self._claim.stop.cancel_called:
                    await anyio.lowlevel.checkpoint()
                self._choose(lease.generation)
                if prompt and not self._progress.steps and self._session.title is None:
                    title = await services.generator.title(self._route, self.origin, prompt)
                    await services.catalog.update(self._session.id, title=title)
                last = self._progress.steps + 1 >= (self.agent.steps or DEFAULT_STEPS)
                offered = services.tools.offered(lease.generation, self.origin)
                reply = await self._replies.next(self.agent, self.origin, offered, last=last)
                message, calls = await self._record(reply, last)
                rejected = bool(calls) and await self._run_calls(calls)
            if ending := await self._ending(message, rejected):
                return ending

    async def _catch_up(self) -> bool:
        """Between steps, take in what others have done to the session. Says whether a prompt has joined the turn."""
        claim, self._heard = self._claim, self._claim.revision
        self._session = await self._services.catalog.require(self._session.id)
        await self._history.take_notes(claim)
        joined = await take_steering(claim, self._history)
        for turn in joined:
            self._emit(TurnEnded, turn)
        return bool(joined)

    def _choose(self, generation: Generation) -> None:
        request, session = self._claim.request, self._session
        if self._chosen_by != (chosen_by := (generation, session)):
            agent = self.agent = find_agent(generation, request.agent or session.agent)
            models = request.models or ((request.agent and agent.model) or session.model or agent.model,)
            self._route.reset(models, partial(self._services.models.choose, generation))
            self._chosen_by = chosen_by
        self.origin = Origin(
            session.id, next(self._ids), self.agent.id or None, request.caller, session.rules, session.ancestors
        )

    async def _record(self, reply: ModelReply, last: bool) -> tuple[Message, Calls]:
        history, route, output = self._history, self._route, self._output
        parts, id = history.with_distinct_ids(reply.parts), self.origin.message_id or ""
        model, now = route.choice.model.id, datetime.now(UTC)
        message = Message("assistant", parts, id, model, reply.usage, omissions=reply.omissions, created=now)
        data, misfits = (output.data, output.misfits) if output else (None, 0)
        steps, usage, withheld = self._progress.steps + 1, self._spending.usage, self._replies.withheld()
        self._progress = self._claim.progress = Progress(
            steps, last, usage, route.name, reply.finish, reply.replay, data, misfits, withheld
        )
        # From here on its calls have to settle, since a write that is cancelled still commits.
        calls = self._calls = Calls.of(self._around, message, self._replies.tools_of(reply))
        spent = self._spending.take(_ONCE, self._session.id, history.next)
        await self._claim.append(history.row(message, history.next), *calls.statements(), *spent)
        history.messages.append(message)
        self._emit(StepEnded, message)
        return message, calls

    async def _run_calls(self, calls: Calls) -> bool:
        await self._spending.check(more=False)
        if self._claim.revision > self._heard:  # the rules may have changed while the model was writing
            self.origin = evolve(self.origin, rules=(await self._services.catalog.require(self._session.id)).rules)
        await self._give_way()
        return await calls.run(self.origin)

    async def _give_way(self) -> None:
        """Start nothing once cancelled. Where no part of a step waits, also let other tasks run now and then."""
        if monotonic() - self._yielded < _SLICE_SECONDS:
            await checkpoint_if_cancelled()
        else:
            await anyio.lowlevel.checkpoint()
            self._yielded = monotonic()

    async def _ending(self, message: Message, rejected: bool) -> Reply | None:
        """The turn's reply, unless it goes on after the step that had this message."""
        progress, called = self._progress, bool(calls_of(message))
        if not (progress.last or rejected):
            unanswered = called or self._history.messages[-1].role != "assistant"
            if unanswered or (self._claim.revision > self._heard and await self._catch_up()):
                return None
        finish: Any = "rejected" if rejected else "steps" if called else progress.finish
        if self._output:
            self._output.require(finish)
        if not called and self._services.registry.is_hooked(IDLE) and await self._is_kept_going(message):
            if not progress.last:
                return None
            finish = "steps"
        model, usage = message.model or "", self._spending.usage
        return Reply(message.text, model, usage, progress.steps, finish, progress.replay, output=progress.output)

    async def _is_kept_going(self, message: Message) -> bool:
        """Whether an `idle` hook has more for the model to do. A prompt that is waiting comes first."""
        claim, progress = self._claim, self._progress
        if await claim.database.read(_QUEUED, self._session.id, claim.number):
            return not progress.last and await self._catch_up()
        event = BeforeIdle(self.origin, message.text, progress.output, progress.steps, self._spending.usage)
        await self._services.registry.fire(IDLE, event)
        text = (event.message or "").strip()
        if progress.last:
            return bool(text)
        if text:
            more = Message("user", (Text(text),), next(self._ids), metadata={"source": "idle"}, synthetic=True)
            await self._history.take_in(claim, more := evolve(more, created=datetime.now(UTC)))
            self._emit(SessionNoted, more)
        await self._give_way()
        return await self._catch_up() or bool(text)  # the hook may have used `wake`

    def _emit(self, kind: type[SessionEvent], *fields: Any) -> None:
        """Publish one of the turn's events, which is not even built if nobody listens."""
        if (events := self._services.events).heard:
            events.emit(kind(events.location, self._session.id, *fields, turn_id=self._claim.turn.id))
