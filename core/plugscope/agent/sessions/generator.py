"""The model requests that are no step of a turn: `generate`, titles and summaries. Each is made under a lease."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from textwrap import shorten

from attrs import evolve

from plugscope.kernel import Registry, logger
from plugscope_api import (
    BeforeCompaction,
    BeforeGenerate,
    BeforeRequest,
    BeforeTitle,
    ContextOverflow,
    Image,
    Message,
    ModelError,
    Omission,
    Origin,
    Reply,
    Text,
    ToolReply,
    ToolUse,
    Usage,
)
from plugscope_api.agent.session_hooks import COMPACTION, GENERATE, REQUEST, TITLE

from ..models import Choice, Models
from ..models.omissions import report, without_refused
from ..models.sizes import CHARACTERS_A_TOKEN, unanswered

_TITLE_WIDTH = 60
_RESULT_CHARACTERS = 2000
_WRITE_TITLE = "Write a title of at most eight words for a conversation that opens as follows. Reply with it alone."
_WRITE_SUMMARY = (
    "You are given the transcript of an assistant's work for a user. It is about to be dropped, and the assistant will "
    "go on from your summary alone. Say what the user asked for, with every constraint; what has been done and found, "
    "with exact names and paths; and what remains. Do not answer or carry out anything in it."
)


class TextGenerator:
    """Asks a model for text alone, with no tools."""

    def __init__(self, registry: Registry, models: Models) -> None:
        self._registry = registry
        self._models = models

    async def generate(self, choice: Choice, origin: Origin, system: str | None, messages: list[Message]) -> Reply:
        """The reply to these messages."""
        origin = evolve(origin, kind="generate")
        event = BeforeGenerate(choice.provider, choice.model, origin, [system] if system else [], messages, {})
        await self._registry.fire(GENERATE, event)
        return await self._ask(choice, await self._registry.fire(REQUEST, event))

    async def title(self, choice: Choice, origin: Origin, prompt: Message) -> tuple[str, Usage]:
        """A title for a session that opens with this prompt, and what it cost."""
        line = prompt.text.strip()[: 4 * _TITLE_WIDTH].partition("\n")[0]
        plain = " ".join(line.split())
        if len(plain) > _TITLE_WIDTH:
            plain = shorten(plain, _TITLE_WIDTH, placeholder="…").removeprefix("…") or plain[:_TITLE_WIDTH]
        origin = evolve(origin, kind="title")
        event = BeforeTitle(choice.provider, choice.model, origin, [_WRITE_TITLE], [prompt], {}, plain)
        await self._registry.fire(TITLE, event)
        if event.title is None and not choice.model.replay:
            try:
                reply = await self._ask(choice, await self._registry.fire(REQUEST, event))
                return reply.text.strip() or plain, reply.usage
            except ModelError as error:  # not worth the turn
                logger(session=origin.session_id).warning("no title", error=str(error))
        return event.title or plain, Usage()

    async def summary(self, choice: Choice, origin: Origin, messages: list[Message], limit: int) -> Reply:
        """A summary of the messages, by a model that is thought to take `limit` tokens."""
        origin = evolve(origin, kind="compaction")
        event = BeforeCompaction(choice.provider, choice.model, origin, [_WRITE_SUMMARY], messages, {})
        await self._registry.fire(COMPACTION, event)
        if event.summary is not None:
            return Reply(event.summary, choice.model.id, Usage(), steps=0)
        if choice.model.replay:
            raise ModelError(f"{choice.model.id} is a replay, so it cannot write a summary. Switch to a model.")
        await self._registry.fire(REQUEST, event)
        size = limit * CHARACTERS_A_TOKEN // 2
        doubtful = tuple(each.id for each in unanswered(event.messages) if each.id)
        omissions: list[Omission] = []
        while True:
            try:
                kept = without_refused(event.messages, choice.model.id, omissions)
                return await self._summarise(choice, event, kept, max(size, _RESULT_CHARACTERS))
            except ModelError as error:
                if isinstance(error, ContextOverflow) and size > _RESULT_CHARACTERS:
                    size //= 2
                elif error.objection is not None and not error.retryable and doubtful and not omissions:
                    omissions = [Omission("content", doubtful, error.objection)]
                    report(omissions, choice.model.id, origin)
                else:
                    raise

    async def _summarise(self, choice: Choice, event: BeforeRequest, messages: Iterable[Message], size: int) -> Reply:
        """Reads the transcript in pieces of `size` characters, each with the summary so far."""
        transcript = "\n".join(_transcript(messages, longest=2 * size))
        summary, usage, starts = "", Usage(), range(0, len(transcript), size)
        for start in starts:
            earlier = f"[summary of what came before]\n{summary}\n" if summary else ""
            text = f"<transcript>\n{earlier}{transcript[start : start + size]}\n</transcript>\nWrite the summary."
            reply = await self._ask(choice, evolve(event, messages=[Message("user", (Text(text),))]))
            if not reply.text.strip() or reply.finish == "refusal":
                objection = "The reply was refused." if reply.finish == "refusal" else None
                message = f"{choice.model.id} wrote no summary, so nothing was compacted. Try again."
                raise ModelError(message, objection=objection)
            summary, usage = reply.text, usage + reply.usage
        return Reply(summary, choice.model.id, usage, len(starts))

    async def _ask(self, choice: Choice, event: BeforeRequest) -> Reply:
        reply = await self._models.complete(choice, event)
        text = Message("assistant", reply.parts).text
        return Reply(text, choice.model.id, reply.usage, 1, reply.finish, reply.replay)


def _transcript(messages: Iterable[Message], longest: int) -> Iterator[str]:
    """A text is cut at `longest`, which is a whole context: no model has read more of it than that."""
    for message in messages:
        for part in message.parts:
            match part:
                case Text(text):
                    yield f"[{message.role}] {text[:longest]}"
                case Image():
                    yield f"[{message.role} attached an image]"
                case ToolUse(_, tool, input):
                    yield f"[call of {tool}] {input[:_RESULT_CHARACTERS]}"
                case ToolReply(_, tool, status, content):
                    yield f"[{tool} {status}] {content[:_RESULT_CHARACTERS]}"
