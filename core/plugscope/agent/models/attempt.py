"""Attempt: one request to a protocol, which is counted and settled however it ends."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from attrs import evolve

from plugscope_api import Message, ModelReply, Origin, Reasoning, SettledModel, Text, Usage

from .choice import Choice
from .portable import well_formed
from .prices import cost_of
from .sizes import CHARACTERS_A_TOKEN, estimate_tokens

_NOTHING = Usage()
_FREE = Usage(cost=0)


class Attempt:
    """Takes what a protocol reports while it works: text as it streams, and the provider's count."""

    def __init__(self, choice: Choice, on_delta: Callable[[Text | Reasoning], None]) -> None:
        self.usage = _NOTHING
        """What the provider has counted so far. It has its cost once the attempt has ended."""
        self.streamed = 0
        """How many characters have been passed on."""
        self._choice = choice
        self._on_delta = on_delta
        self._half = ""
        self._started = time.monotonic()

    def deliver(self, delta: Text | Reasoning) -> None:
        """Pass a piece of text on. Half of a surrogate pair waits for the other."""
        self.streamed += len(delta.text)
        if self._half or not delta.text.isascii():
            text = self._half + delta.text
            self._half = text[-1] if "\ud800" <= text[-1] < "\udc00" else ""
            delta = evolve(delta, text=well_formed(text.removesuffix(self._half)))
        self._on_delta(delta)

    def count(self, usage: Usage) -> None:
        """Take the provider's latest count."""
        self.usage = usage

    def end(self, reply: ModelReply | None) -> ModelReply | None:
        """Work out the cost. Gives the reply with it, if one came."""
        self.usage = self._priced(reply.usage if reply and reply.usage != _NOTHING else self.usage)
        return reply if reply is None or reply.usage == self.usage else evolve(reply, usage=self.usage)

    def estimate(self, system: Sequence[str], messages: Sequence[Message], reply: ModelReply | None) -> Usage | None:
        """What it may have used, if the model wrote something and the provider counted nothing."""
        if self.usage not in (_NOTHING, _FREE) or not (reply or self.streamed) or self._choice.model.replay:
            return None
        sent = sum(map(len, system)) // CHARACTERS_A_TOKEN + sum(map(estimate_tokens, messages))
        written = estimate_tokens(Message("assistant", reply.parts)) if reply else self.streamed // CHARACTERS_A_TOKEN
        return self._priced(Usage(sent, written, cost=self.usage.cost))

    def settled(
        self, origin: Origin, number: int, reply: ModelReply | None, error: BaseException | None
    ) -> SettledModel:
        """The event of its end, which is now."""
        choice, seconds = self._choice, time.monotonic() - self._started
        started = time.time() - seconds
        return SettledModel(choice.provider, choice.model, origin, number, self.usage, reply, error, started, seconds)

    def _priced(self, usage: Usage) -> Usage:
        if not usage.cost and (cost := cost_of(self._choice.provider, self._choice.model, usage)) is not None:
            return evolve(usage, cost=cost)
        return usage
