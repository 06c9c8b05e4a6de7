"""From what a caller gives to a stored turn: the checks, the `prompt` hooks, and the key that makes a retry safe."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from glob import escape
from typing import Any

from attrs import evolve

from plugscope.kernel import MAX_BYTES, Mismatch, Schema, encode, in_plugin, to_data
from plugscope_api import (
    Attachment,
    BeforePrompt,
    Budget,
    Message,
    Origin,
    PromptOptions,
    SessionError,
    Text,
    Turn,
    Unavailable,
)
from plugscope_api.agent.session_hooks import PROMPT
from plugscope_api.lowlevel import suggest

from ..grants import GRANTS
from ..models.media import checked
from .catalog import origin_in
from .claims import Claim
from .loop import Services, find_agent
from .records import Request, digest_of, new_id, prompt_fields
from .running import within
from .spending import enclosing_limits
from .turns import Turns

MAX_MODELS = 20


class Prompts:
    """Takes the prompts of one Location."""

    def __init__(self, services: Services, queue: Turns) -> None:
        self._services = services
        self._registry = services.registry
        self._queue = queue

    async def take(
        self,
        id: str,
        text: str,
        schema: Schema | None,
        options: PromptOptions,
        *,
        detached: bool = True,
        synthetic: bool = False,
        on_leave: Callable[[], None] | None = None,
    ) -> Claim | Turn:
        """Store a prompt and give the claim on it; or give the turn that its key came with before.

        A stream gives `on_leave`, to hear when this worker has stopped running the turn.
        """
        for name in options.keys() - PromptOptions.__optional_keys__:
            raise TypeError(f"a prompt has no option {name!r}.{suggest(name, [*PromptOptions.__optional_keys__])}")
        session = await self._services.catalog.require(id)
        attachments = options.get("attachments", ())
        message = user_message(text, attachments, options.get("metadata"), synthetic=synthetic)
        request = await self._bound(id, self.request(message, schema, options), synthetic=synthetic)
        turn_id, digest = new_id("turn"), ""
        if (key := options.get("key")) is not None:
            asked = prompt_fields(message), request.agent, *(request.models or [None]), *filter(None, [request.output])
            turn_id, digest = f"turn_{digest_of(id, key)}", digest_of(*asked)
            if before := await self._queue.find(id, turn_id, digest):
                return before
        self.check(request.agent, *request.models)
        self.require_guards()
        if not synthetic and self._registry.is_hooked(PROMPT):
            origin = origin_in(session, request.agent or session.agent, request.caller)
            event = BeforePrompt(text, [*attachments], origin, {**message.metadata}, [*request.models], request.budget)
            await self._registry.fire(PROMPT, event)
            text, message = event.text, user_message(event.text, event.attachments, event.metadata)
            request = self._governed(request, event)
        turn = Turn(turn_id, id, text, "queued", created=message.created, synthetic=synthetic)
        # The stream of a turn above it wants its questions.
        streamed = on_leave is not None or any(above.claim.request.streamed for above in within.get())
        claim = self._queue.claim(turn, evolve(request, message=message, streamed=streamed))
        claim.on_leave = on_leave or claim.on_leave
        if await self._queue.enqueue(claim, digest, detached=detached, steer=options.get("steer", synthetic)):
            return claim
        if before := await self._queue.find(id, turn_id, digest):
            return before
        raise self._services.catalog.unknown(id)

    async def _bound(self, id: str, request: Request, *, synthetic: bool) -> Request:
        """A remote caller's words stay in the history, so a turn that a program adds to it may do no more than they."""
        catalog = self._services.catalog
        if request.grants is not None:
            await catalog.bind(id, request.grants)
        elif synthetic or in_plugin():
            return evolve(request, grants=(await catalog.lineage_of(id)).grants)
        return request

    def _governed(self, request: Request, event: BeforePrompt) -> Request:
        """The request with the hooks' models and budget. A model that they chose needs no grant of the caller's."""
        chosen = [model for model in event.models if model not in request.models]
        grants = None if request.grants is None else (*request.grants, *(f"model:{escape(each)}" for each in chosen))
        return evolve(request, models=tuple(event.models), budget=event.budget, grants=grants)

    def request(self, message: Message | None, schema: Schema | None, options: PromptOptions) -> Request:
        """What a caller asks for, with all that binds the calling code."""
        model, budget, caller = options.get("model"), options.get("budget"), options.get("caller")
        models = () if model is None else (model,) if isinstance(model, str) else tuple(model)
        if len(models) > MAX_MODELS:
            raise SessionError(f"`model` lists at most {MAX_MODELS} to try.")
        if not isinstance(budget, Budget | None):
            raise TypeError("`budget` is a Budget, such as Budget(tokens=50_000) or Budget(cost=1)")
        try:
            caller = to_data(above.caller if caller is None and (above := self.calling()) else caller)
        except Mismatch as error:
            raise SessionError(f"`caller` is stored with the prompt, so it must be JSON: {error}") from None
        asked = message, options.get("agent"), models, caller, schema.json if schema else None, budget
        return Request(*asked, limits=enclosing_limits(), grants=GRANTS.get(), compiled=schema)

    def check(self, agent: str | None, *models: str | None) -> None:
        """Refuse a misspelt name before anything is stored."""
        if agent is not None:
            find_agent(self._registry.current, agent)
        for model in models:
            if model is not None:
                self._services.models.choose(self._registry.current, model)

    def require_guards(self) -> None:
        """Raise SessionError while a required plugin is not serving."""
        try:
            self._registry.require_guards()
        except Unavailable as error:
            raise SessionError(str(error)) from None

    def calling(self) -> Origin | None:
        """The origin of the tool call that the calling code is part of, if it is."""
        lease = self._registry.parent()
        return lease.call.origin if lease and lease.call else None


def user_message(
    text: str,
    attachments: Sequence[Attachment] = (),
    metadata: Mapping[str, Any] | None = None,
    *,
    synthetic: bool = False,
) -> Message:
    """A prompt or a note as it is stored. Raises SessionError if it cannot be."""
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
    return Message("user", parts, new_id("msg"), metadata=metadata, synthetic=synthetic, created=datetime.now(UTC))
