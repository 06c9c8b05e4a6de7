"""Compaction: keeps a conversation within its model's limit, by putting a summary in place of the older messages."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from math import inf
from typing import TypeVar

from attrs import frozen

from plugscope.kernel import current_ids, logger
from plugscope_api import ContextOverflow, Message, ModelError, Origin, Reply, SessionCompacted

from ..config import Config
from ..models import Route
from ..models.sizes import estimate_tokens, unanswered
from .claims import Claim
from .generator import TextGenerator
from .history import History

A = TypeVar("A")

_BUFFER_TOKENS = 20_000
_KEEP_TOKENS = 15_000


@frozen
class Compaction:
    """Compacts one turn's history, with the model that its route is asking."""

    generator: TextGenerator
    route: Route
    claim: Claim
    history: History
    emit: Callable[..., None]

    async def within_limit(self, config: Config, origin: Origin, ask: Callable[[], Awaitable[A]]) -> A:
        """Run `ask`. Compact first if the limit is near; and if the provider says it is passed, ask once more."""
        settings, history, known = config.compaction, self.history, self.route.choice.input_limit
        if settings.auto and known:
            buffer = min(_BUFFER_TOKENS, known // 4) if settings.buffer is None else settings.buffer
            if history.tokens() > known - buffer and self._could_fit(unanswered(history.messages)):
                try:
                    await self._shrink(origin, known, settings.keep.tokens)
                except ModelError as error:
                    if self.route.next:
                        raise
                    logger(**current_ids()).warning("not compacted", error=str(error))  # it may fit all the same
        try:
            return await ask()
        except ContextOverflow:
            limit = min(history.tokens(), known or history.tokens())
            if self.route.diverted or not (settings.auto and self._could_fit(history.messages[-1:])):
                raise
            if not await self._shrink(origin, limit, settings.keep.tokens):
                raise
        return await ask()

    async def whole(self, origin: Origin) -> Reply:
        """Put a summary in place of the whole conversation."""
        limit = self.route.choice.input_limit or 4 * self.history.tokens()
        return await self._summarise(origin, len(self.history.messages), limit)

    def _could_fit(self, messages: Sequence[Message]) -> bool:
        """If not, a summary would lose the history for nothing."""
        return sum(map(estimate_tokens, messages)) <= (self.route.choice.input_limit or inf)

    async def _shrink(self, origin: Origin, limit: int, keep: int | None) -> bool:
        cut = self.history.cut(min(_KEEP_TOKENS, limit // 4) if keep is None else min(keep, limit // 2))
        if cut:
            await self._summarise(origin, cut, limit)
        return bool(cut)

    async def _summarise(self, origin: Origin, cut: int, limit: int) -> Reply:
        summary = await self.generator.summary(self.route, origin, self.history.shown(cut), limit)
        await self.history.summarise(self.claim, cut, summary.text)
        self.emit(SessionCompacted, summary.text)
        return summary
