"""Sessions: the operations of `ctx.session`."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Never, Unpack

import anyio.lowlevel

from plugscope.kernel import EventBus, Locations, Registry, Work
from plugscope.store import Database
from plugscope_api import (
    Attachment,
    Budget,
    Interrupted,
    Message,
    ModelError,
    Origin,
    PromptOptions,
    Reply,
    Rule,
    Session,
    SessionError,
    SessionEvent,
    SessionOperations,
    Turn,
    TurnStatus,
    TurnStream,
    implementation,
)
from plugscope_api.agent.session import Out, Output
from plugscope_runtime import Gen, Need, effect, layer, need

from ..models import Models
from ..permission import Permissions
from ..tools import ToolPath
from .catalog import Catalog, Draft, origin_in, session_of
from .claims import Claim
from .forks import copying
from .generator import TextGenerator
from .heartbeat import Heartbeat
from .history import History
from .loop import Services, find_agent
from .outputs import Outputs, typed
from .pages import messages_of, turns_of
from .prompts import Prompts, user_message
from .records import Lineage, new_id
from .streams import Streams
from .turns import Turns, loop_around

MAX_DEPTH = 50
_LOOK_SECONDS = 0.2
Metadata = Mapping[str, Any] | None


class Sessions:
    """One Location's implementation of SessionOperations, where each is described."""

    def __init__(self, database: Database, services: Services, queue: Turns, locations: Locations) -> None:
        self._database = database
        self._services = services
        self._registry = services.registry
        self._catalog = services.catalog
        self._prompts = Prompts(services, queue)
        self._outputs = Outputs()
        self._streams = Streams(database, services, queue, self._prompts, locations)
        self.latest_rules = services.catalog.latest_rules
        self.queue = queue

    @implementation(SessionError, ModelError)
    async def create(
        self,
        *,
        agent: str | None = None,
        model: str | None = None,
        title: str | None = None,
        rules: Sequence[Rule] = (),
        parent_id: str | None = None,
        owner: str | None = None,
        metadata: Metadata = None,
        key: str | None = None,
    ) -> Session:
        self._prompts.check(agent, model)
        rules = tuple(rules)
        chosen, above = find_agent(self._registry.current, agent), self._prompts.calling()
        parent_id = parent_id or (above.session_id if above else None)
        parent = None if parent_id is None else await self._catalog.require(parent_id)
        if parent is not None:
            if above is None or above.session_id != parent.id:
                above = origin_in(parent, parent.agent, None)
            loop = loop_around(parent.id)
            model = model or (None if chosen.model else loop.model if loop else parent.model)
        lineage = Lineage(0, rules) if above is None else _beneath(above, parent.depth if parent else 0, rules)
        _check_rules(rules, lineage.depth)
        draft = Draft(chosen.id or None, model, title, parent, lineage, owner, metadata)
        return await (self._catalog.add(draft) if key is None else self._catalog.add_once(draft, key))

    @implementation(SessionError)
    async def fork(
        self,
        id: str,
        *,
        at: str | None = None,
        title: str | None = None,
        owner: str | None = None,
        metadata: Metadata = None,
    ) -> Session:
        source = await self._recovered(id)
        parent = await self._catalog.require(source.parent_id) if source.parent_id else None
        lineage = await self._catalog.lineage_of(id)
        owner, metadata = source.owner if owner is None else owner, source.metadata if metadata is None else metadata
        draft = Draft(source.agent, source.model, title or source.title, parent, lineage, owner, metadata)
        return await self._catalog.add(draft, await copying(self._database, id, draft.id, at), source=id)

    @implementation(SessionError)
    async def list(
        self,
        *,
        parent_id: str | None = None,
        owner: str | None = None,
        metadata: Metadata = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> builtins.list[Session]:
        return await self._catalog.list(parent_id, owner, metadata, limit, after)

    @implementation()
    async def get(self, id: str) -> Session | None:
        return await self._catalog.get(id)

    @implementation(SessionError, ModelError)
    async def update(
        self,
        id: str,
        *,
        agent: str | None = None,
        model: str | None = None,
        title: str | None = None,
        metadata: Metadata = None,
    ) -> Session:
        self._prompts.check(agent, model)
        return await self._catalog.update(id, agent=agent, model=model, title=title, metadata=metadata)

    @implementation(SessionError)
    async def set_rules(self, id: str, rules: Sequence[Rule]) -> Session:
        session, rules = await self._catalog.require(id), tuple(rules)
        _check_rules(rules, session.depth)
        return await self._catalog.set_rules(session, rules)

    @implementation(SessionError)
    async def remove(self, id: str) -> None:
        await self._erase((await self._catalog.require(id)).id)

    async def _erase(self, id: str) -> None:
        """From the leaves up, so that whatever stops it halfway leaves nothing that another `remove` would not find."""
        while True:
            await self.queue.interrupt(id)
            for child in await self._catalog.list(id):
                await self._erase(child.id)
            with anyio.CancelScope(shield=True):  # or the files would outlast the only record of them
                if await self._catalog.remove(id):
                    return await self._services.tools.forget(id)

    @implementation(SessionError)
    async def messages(
        self,
        id: str,
        *,
        role: str | None = None,
        newest_first: bool = False,
        limit: int | None = None,
        after: int | None = None,
    ) -> builtins.list[Message]:
        await self._recovered(id)
        return await messages_of(self._database, id, role, newest_first=newest_first, limit=limit, after=after)

    @implementation(SessionError)
    async def turns(
        self,
        id: str,
        *,
        status: TurnStatus | None = None,
        newest_first: bool = False,
        limit: int | None = None,
        after: str | None = None,
    ) -> builtins.list[Turn]:
        await self._recovered(id)
        return await turns_of(self._database, id, status, newest_first=newest_first, limit=limit, after=after)

    async def _recovered(self, id: str) -> Session:
        """A session whose history is about to be read, which should show it if its turn has died."""
        session = await self._catalog.require(id)
        await self.queue.recover(id)
        return session

    @implementation(SessionError, ModelError)
    async def prompt(
        self, id: str, text: str, *, output: Output[Out] = None, **options: Unpack[PromptOptions]
    ) -> Reply[Out]:
        _refuse_own(id)
        await anyio.lowlevel.checkpoint()  # with an instant model and a store in memory, nothing else need wait
        schema = self._outputs.compile(output)
        return typed(await self._reply(await self._prompts.take(id, text, schema, options, detached=False)), schema)

    async def _reply(self, taken: Claim | Turn) -> Reply:
        if isinstance(taken, Turn):
            return await self.queue.reply(taken.session_id, taken.id)
        try:
            return await self.queue.run(taken)
        except Interrupted:  # which is also how a claim ends when another turn takes its prompt in
            if (turn := await self.queue.find(taken.turn.session_id, taken.turn.id)) is None or turn.joined is None:
                raise
        return await self.queue.reply(turn.session_id, turn.joined)

    @implementation(SessionError, ModelError)
    async def send(self, id: str, text: str, *, output: Output[Any] = None, **options: Unpack[PromptOptions]) -> Turn:
        taken = await self._prompts.take(id, text, self._outputs.compile(output), options)
        return taken if isinstance(taken, Turn) else taken.turn

    @implementation(SessionError, ModelError)
    async def stream(
        self, id: str, text: str, *, output: Output[Out] = None, **options: Unpack[PromptOptions]
    ) -> TurnStream[Out]:
        _refuse_own(id)
        return await self._streams.open(id, text, self._outputs.compile(output), options)

    @implementation(SessionError)
    async def note(
        self, id: str, text: str, *, attachments: Sequence[Attachment] = (), metadata: Metadata = None
    ) -> Message:
        message = user_message(text, attachments, metadata, synthetic=True)
        await self._catalog.note((await self._catalog.require(id)).id, message)
        return message

    @implementation(SessionError, ModelError)
    async def wake(self, id: str, text: str, *, output: Output[Any] = None, **options: Unpack[PromptOptions]) -> Turn:
        taken = await self._prompts.take(id, text, self._outputs.compile(output), options, synthetic=True)
        return taken if isinstance(taken, Turn) else taken.turn

    @implementation(SessionError)
    async def wait(self, id: str, turn_id: str, *, output: Output[Out] = None) -> Reply[Out]:
        _refuse_own(id)
        schema = self._outputs.compile(output)
        return typed(await self.queue.reply((await self._catalog.require(id)).id, turn_id), schema)

    @implementation(SessionError)
    async def settled(self, id: str | None = None) -> None:
        by_plugin = self._registry.parent() is not None  # which may be one of the handlers, or hold one up
        if id is not None:
            _refuse_own((await self._catalog.require(id)).id)
        elif by_plugin:
            raise SessionError("A plugin cannot wait for all sessions, as it might wait for itself. Name one.")
        pause, events = _LOOK_SECONDS / 32, self._services.events
        while (events.busy and not by_plugin) or not await self._is_at_rest(id):
            await anyio.sleep(pause := min(2 * pause, _LOOK_SECONDS))

    async def _is_at_rest(self, id: str | None) -> bool:
        if id is None:
            return not self.queue.dispatcher.running
        # An event that comes during the read may set a handler off.
        async with self._services.events.subscribe(SessionEvent) as news:
            family = await self._catalog.family(id)
        stirring = {*map(session_of, news.rest()), *self.queue.dispatcher.running.values()}
        return not any(family.values()) and stirring.isdisjoint(family)

    @implementation(SessionError)
    async def interrupt(self, id: str) -> None:
        await self.queue.interrupt((await self._catalog.require(id)).id)

    @implementation()
    async def recover(self) -> None:
        await self.queue.recover_all()

    @implementation(SessionError, ModelError)
    async def compact(self, id: str, *, caller: Any = None) -> Reply:
        _refuse_own(id)
        turn = Turn(new_id("turn"), (await self._catalog.require(id)).id, "", "queued", created=datetime.now(UTC))
        claim = self.queue.claim(turn, self._prompts.request(None, None, {"caller": caller}))
        if not await self.queue.enqueue(claim, "", detached=False):
            raise self._catalog.unknown(id)
        return await self.queue.run(claim)

    @implementation(SessionError, ModelError)
    async def generate(
        self,
        text: str,
        *,
        session_id: str | None = None,
        system: str | None = None,
        output: Output[Out] = None,
        model: str | Sequence[str] | None = None,
        budget: Budget | None = None,
        caller: Any = None,
    ) -> Reply[Out]:
        self._prompts.require_guards()
        prompt, schema = user_message(text), self._outputs.compile(output)
        session = None if session_id is None else await self._catalog.require(session_id)
        if session is not None:
            model = model or session.model or find_agent(self._registry.current, session.agent).model
        request = self._prompts.request(prompt, schema, {"model": model, "budget": budget, "caller": caller})
        origin, messages = Origin(caller=request.caller), []
        if session is not None:
            origin = origin_in(session, session.agent, request.caller)
            history = await History.load(self._database, session.id)
            messages = [*history.shown(), *history.notes.values()]
        self._prompts.check(None, *request.models)
        return typed(await self._services.generator.generate(request, origin, system, messages), schema)


def _beneath(above: Origin, depth: int, rules: tuple[Rule, ...]) -> Lineage:
    if depth >= MAX_DEPTH:
        raise SessionError(f"Sessions nest at most {MAX_DEPTH} deep. Make this one the child of a session higher up.")
    return Lineage(depth + 1, rules, (*above.ancestors, *filter(None, [above.agent])))


def _check_rules(rules: tuple[Rule, ...], depth: int) -> None:
    if not all(isinstance(rule, Rule) for rule in rules):
        raise TypeError("a session's rules are Rule records, such as Rule('edit', '*', 'deny')")
    if depth and any(rule.effect != "deny" for rule in rules):
        raise SessionError("A child session is bound by its parent's rules, so its own can only deny.")


def _refuse_own(id: str) -> None:
    if loop_around(id):
        raise SessionError("A turn cannot wait for its own session, which is waiting for it. Use `send` to queue more.")


_Needs = Need[Registry] | Need[EventBus] | Need[ToolPath] | Need[Models] | Need[Database] | Need[Heartbeat] | Need[Work]


@effect
def _build() -> Gen[Sessions, Never, _Needs | Need[Permissions] | Need[Locations]]:
    registry, events = (yield from need(Registry)), (yield from need(EventBus))
    models, database = (yield from need(Models)), (yield from need(Database))
    tools = yield from need(ToolPath)
    catalog = Catalog(database, events)
    (yield from need(Permissions)).rules_of = catalog.rules_of
    services = Services(registry, events, tools, models, catalog, TextGenerator(registry, models, database))
    queue = Turns((yield from need(Heartbeat)), (yield from need(Work)), services)
    return Sessions(database, services, queue, (yield from need(Locations)))


live = layer(SessionOperations).build(_build())
