"""Sessions: the operations of `ctx.session`."""

from __future__ import annotations

import builtins
import hashlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Never, Unpack

import anyio.lowlevel
from attrs import evolve

from plugscope.kernel import MAX_BYTES, EventBus, Mismatch, Registry, Schema, Work, encode, to_data
from plugscope.store import Database
from plugscope_api import (
    Attachment,
    BeforePrompt,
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
    SessionOperations,
    Text,
    Turn,
    Unavailable,
    implementation,
)
from plugscope_api.agent.session_hooks import PROMPT
from plugscope_runtime import Gen, Need, effect, layer, need

from ..grants import GRANTS
from ..models import Models
from ..models.media import checked
from ..permission import Permissions
from ..tools import ToolPath
from .catalog import Catalog, origin_in
from .claims import Claim
from .generator import TextGenerator
from .heartbeat import Heartbeat
from .history import History, read_messages
from .loop import Services, find_agent
from .outputs import Out, Output, Outputs, typed
from .records import Lineage, Request, new_id, prompt_fields
from .spending import enclosing_limits
from .turns import Turns, loop_around

MAX_DEPTH = 50
Attachments = Sequence[Attachment]
Metadata = Mapping[str, Any] | None


class Sessions:
    def __init__(self, database: Database, heartbeat: Heartbeat, work: Work, services: Services) -> None:
        self._database = database
        self._services = services
        self._registry = services.registry
        self._catalog = services.catalog
        self.latest_rules = services.catalog.latest_rules
        self._outputs = Outputs()
        self.queue = Turns(database, heartbeat, work, services)

    @implementation(SessionError, ModelError)
    async def create(
        self,
        *,
        agent: str | None = None,
        model: str | None = None,
        title: str | None = None,
        rules: Sequence[Rule] = (),
        parent_id: str | None = None,
    ) -> Session:
        self._check(agent, model)
        rules = tuple(rules)
        chosen, above = find_agent(self._registry.current, agent), self._calling()
        parent_id = parent_id or (above.session_id if above else None)
        parent = None if parent_id is None else await self._catalog.require(parent_id)
        if parent is not None:
            if above is None or above.session_id != parent.id:
                above = origin_in(parent, parent.agent, None)
            loop = loop_around(parent.id)
            model = model or (None if chosen.model else loop.model if loop else parent.model)
        lineage = Lineage(0, rules) if above is None else _beneath(above, parent.depth if parent else 0, rules)
        _check_rules(rules, lineage.depth)
        return await self._catalog.add(chosen.id or None, model, title, parent, lineage)

    @implementation()
    async def list(self, *, parent_id: str | None = None) -> builtins.list[Session]:
        return await self._catalog.list(parent_id)

    @implementation()
    async def get(self, id: str) -> Session | None:
        return await self._catalog.get(id)

    @implementation(SessionError, ModelError)
    async def update(
        self, id: str, *, agent: str | None = None, model: str | None = None, title: str | None = None
    ) -> Session:
        self._check(agent, model)
        return await self._catalog.update(id, agent=agent, model=model, title=title)

    @implementation(SessionError)
    async def set_rules(self, id: str, rules: Sequence[Rule]) -> Session:
        session, rules = await self._catalog.require(id), tuple(rules)
        _check_rules(rules, session.depth)
        return await self._catalog.set_rules(session, rules)

    @implementation(SessionError)
    async def remove(self, id: str) -> None:
        session = await self._catalog.require(id)
        await self.queue.interrupt(id)
        for child in await self._catalog.list(id):
            await self.remove(child.id)
        await self._catalog.remove(session)

    @implementation(SessionError)
    async def messages(self, id: str) -> builtins.list[Message]:
        await self.queue.recover((await self._catalog.require(id)).id)
        messages, notes = await read_messages(self._database, id)
        return [*messages, *notes.values()]

    @implementation(SessionError)
    async def turns(self, id: str) -> builtins.list[Turn]:
        await self.queue.recover((await self._catalog.require(id)).id)
        return await self.queue.list(id)

    @implementation(SessionError, ModelError)
    async def prompt(
        self, id: str, text: str, *, output: Output[Out] = None, **options: Unpack[PromptOptions]
    ) -> Reply[Out]:
        _refuse_own(id)
        await anyio.lowlevel.checkpoint()  # with an instant model and a store in memory, nothing else need wait
        schema = self._outputs.compile(output)
        return typed(await self._reply(id, await self._take(id, text, schema, **options, detached=False)), schema)

    async def _reply(self, id: str, taken: Claim | Turn) -> Reply:
        if not isinstance(taken, Claim):
            return await self.queue.reply(id, taken.id)
        try:
            return await self.queue.run(taken)
        except Interrupted:  # which is also how a claim ends when another turn takes its prompt in
            if (turn := await self.queue.find(id, taken.turn.id)) is None or turn.joined is None:
                raise
        return await self.queue.reply(id, turn.joined)

    @implementation(SessionError, ModelError)
    async def send(self, id: str, text: str, *, output: Output[Any] = None, **options: Unpack[PromptOptions]) -> Turn:
        taken = await self._take(id, text, self._outputs.compile(output), **options, detached=True)
        return taken.turn if isinstance(taken, Claim) else taken

    @implementation(SessionError)
    async def note(self, id: str, text: str, *, attachments: Attachments = (), metadata: Metadata = None) -> Message:
        message = evolve(_message(text, attachments, metadata), synthetic=True)
        await self._catalog.note((await self._catalog.require(id)).id, message)
        return message

    @implementation(SessionError)
    async def wait(self, id: str, turn_id: str, *, output: Output[Out] = None) -> Reply[Out]:
        _refuse_own(id)
        schema = self._outputs.compile(output)
        return typed(await self.queue.reply((await self._catalog.require(id)).id, turn_id), schema)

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
        claim = self.queue.claim(turn, _bound(Request(None, caller=self._caller(caller))))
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
        self._require_guards()
        schema = self._outputs.compile(output)
        prompt, caller = _message(text, (), None), self._caller(caller)
        origin, messages = Origin(caller=caller), []
        if session_id is not None:
            session = await self._catalog.require(session_id)
            origin = origin_in(session, session.agent, caller)
            model = model or session.model or find_agent(self._registry.current, session.agent).model
            history = await History.load(self._database, session_id)
            messages = [*history.shown(), *history.notes.values()]
        self._check(None, *_models(model))
        request = _bound(Request(prompt, None, _models(model), caller, budget=budget, compiled=schema))
        return typed(await self._services.generator.generate(request, origin, system, messages), schema)

    async def _take(
        self,
        id: str,
        text: str,
        schema: Schema | None,
        *,
        attachments: Attachments = (),
        agent: str | None = None,
        model: str | Sequence[str] | None = None,
        budget: Budget | None = None,
        caller: Any = None,
        key: str | None = None,
        metadata: Metadata = None,
        steer: bool = False,
        detached: bool,
    ) -> Claim | Turn:
        """Store a prompt and give the claim on it; or give the turn that its key came with before."""
        session = await self._catalog.require(id)
        message, caller = _message(text, attachments, metadata), self._caller(caller)
        models, output = _models(model), schema.json if schema else None
        turn_id, digest = new_id("turn"), ""
        if key is not None:
            asked = prompt_fields(message), agent, *(models or [None]), *filter(None, [output])
            turn_id, digest = f"turn_{_digest(id, key)}", _digest(*asked)
            if before := await self.queue.find(id, turn_id, digest):
                return before
        self._check(agent, *models)
        self._require_guards()
        if self._registry.is_hooked(PROMPT):
            origin = origin_in(session, agent or session.agent, caller)
            event = BeforePrompt(text, [*attachments], origin, {**message.metadata})
            await self._registry.fire(PROMPT, event)
            text, message = event.text, _message(event.text, event.attachments, event.metadata)
        request = _bound(Request(message, agent, models, caller, output, budget, compiled=schema))
        claim = self.queue.claim(Turn(turn_id, id, text, "queued", created=datetime.now(UTC)), request)
        if await self.queue.enqueue(claim, digest, detached=detached, steer=steer):
            return claim
        if before := await self.queue.find(id, turn_id, digest):
            return before
        raise self._catalog.unknown(id)

    def _check(self, agent: str | None, *models: str | None) -> None:
        """Refuse a misspelt name before anything is stored."""
        if agent is not None:
            find_agent(self._registry.current, agent)
        for model in models:
            if model is not None:
                self._services.models.choose(self._registry.current, model)

    def _require_guards(self) -> None:
        try:
            self._registry.require_guards()
        except Unavailable as error:
            raise SessionError(str(error)) from None

    def _calling(self) -> Origin | None:
        """The origin of the tool call that the calling code is part of, if it is."""
        lease = self._registry.parent()
        return lease.call.origin if lease and lease.call else None

    def _caller(self, given: Any) -> Any:
        try:
            return to_data(above.caller if given is None and (above := self._calling()) else given)
        except Mismatch as error:
            raise SessionError(f"`caller` is stored with the prompt, so it must be JSON: {error}") from None


def _beneath(above: Origin, depth: int, rules: tuple[Rule, ...]) -> Lineage:
    if depth >= MAX_DEPTH:
        raise SessionError(f"Sessions nest at most {MAX_DEPTH} deep. Make this one the child of a session higher up.")
    return Lineage(depth + 1, rules, (*above.ancestors, *filter(None, [above.agent])))


def _check_rules(rules: tuple[Rule, ...], depth: int) -> None:
    if not all(isinstance(rule, Rule) for rule in rules):
        raise TypeError("a session's rules are Rule records, such as Rule('edit', '*', 'deny')")
    if depth and any(rule.effect != "deny" for rule in rules):
        raise SessionError("A child session is bound by its parent's rules, so its own can only deny.")


def _message(text: str, attachments: Attachments, metadata: Metadata) -> Message:
    if not isinstance(text, str) or not all(isinstance(part, Attachment) for part in attachments):
        raise TypeError("a prompt is a str, and its attachments are Text, Image and File records")
    try:
        attached = tuple(map(checked, attachments))
    except ValueError as error:
        raise SessionError(f"An attachment cannot be used: {error}. Attach the whole file.") from None
    parts = (Text(text), *attached) if text.strip() else attached
    if not parts:
        raise SessionError("The prompt is empty.")
    try:
        metadata = to_data({**metadata}) if metadata else {}
        if len(encode((parts, metadata))) > MAX_BYTES:
            raise Mismatch(f"it is over the limit of {MAX_BYTES >> 20} MiB")
    except Mismatch as error:
        raise SessionError(f"The prompt cannot be stored: {error}") from None
    return Message("user", parts, new_id("msg"), metadata=metadata, created=datetime.now(UTC))


def _bound(request: Request) -> Request:
    """The request, held to the budgets and the grants that the calling code is."""
    return evolve(request, limits=enclosing_limits(), grants=GRANTS.get())


def _models(model: str | Sequence[str] | None) -> tuple[str, ...]:
    return () if model is None else (model,) if isinstance(model, str) else tuple(model)


def _digest(*values: object) -> str:
    return hashlib.sha256(encode(values)).hexdigest()[:32]


def _refuse_own(id: str) -> None:
    if loop_around(id):
        raise SessionError("A turn cannot wait for its own session, which is waiting for it. Use `send` to queue more.")


_Needs = Need[Registry] | Need[EventBus] | Need[ToolPath] | Need[Models] | Need[Database] | Need[Heartbeat] | Need[Work]


@effect
def _build() -> Gen[Sessions, Never, _Needs | Need[Permissions]]:
    registry, events = (yield from need(Registry)), (yield from need(EventBus))
    models, database = (yield from need(Models)), (yield from need(Database))
    tools = yield from need(ToolPath)
    catalog = Catalog(database, events)
    (yield from need(Permissions)).rules_of = catalog.rules_of
    services = Services(registry, events, tools, models, catalog, TextGenerator(registry, models, database))
    return Sessions(database, (yield from need(Heartbeat)), (yield from need(Work)), services)


live = layer(SessionOperations).build(_build())
