"""Route: the models that one turn may ask, in order."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from plugscope.kernel import logger
from plugscope_api import ModelError, Usage

from .choice import Choice

A = TypeVar("A")


class Meter(Protocol):
    """Counts what the requests of a Route use."""

    limited: bool
    """Whether a budget binds them."""

    async def check(self) -> None:
        """Raise BudgetExceeded unless something is left for another request."""

    def add(self, usage: Usage, estimate: Usage | None) -> None:
        """Count one attempt. A budget is charged the `estimate`, if the provider counted nothing."""


class Route:
    """A list of models, and the one of them that is being asked. It stays with a model until that one fails."""

    choice: Choice
    """The model that is being asked."""

    def __init__(self, meter: Meter, name: str | None = None) -> None:
        self.meter = meter
        self.name = name
        """The model that has taken over from the first, if one has."""
        self.attempts = 0
        """How many have been made for the reply under way."""
        self.diverted: str | None = None
        """The model that a `retry` hook has chosen to ask next."""
        self._names: Sequence[str | None] = ()
        self._choose: Callable[[str | None], Choice] | None = None
        self._chosen = False
        self._failed: set[str | None] = set()

    @property
    def current(self) -> str | None:
        """The name of the model to ask, with its variant. None is the default."""
        return self.name or self._names[0]

    @property
    def next(self) -> str | None:
        """The model to ask if this one fails, if any is left."""
        return self.diverted or next(filter(self._is_left, self._names), None)

    def reset(self, names: Sequence[str | None], choose: Callable[[str | None], Choice]) -> None:
        """Give the list, and the way to look a name up. A new list starts from its first."""
        if self._names and self._names != names:
            self.name = None
        self._names, self._choose, self._chosen = names, choose, False

    def divert(self, name: str) -> bool:
        """Ask this model next, unless it has failed at this reply: two that fail would pass it back and forth."""
        if left := self._is_left(name):
            self.diverted = name
        return left

    async def follow(self, ask: Callable[[], Awaitable[A]]) -> A:
        """Run `ask` with each model as the `choice`, until one raises no ModelError. Raises the last one's error."""
        assert self._choose is not None
        self.attempts, self.diverted, self._failed, first = 0, None, set(), self.name
        while True:
            try:
                if not self._chosen:
                    self.choice, self._chosen = self._choose(self.current), True
                return await ask()
            except ModelError as error:
                failed, following = self._asked, self.next
                self.name, self.diverted, self._chosen = following or first, None, False
                if following is None:
                    raise
                self._failed.add(failed)
                logger().warning("model passed over", model=failed, next=following, error=str(error))

    def _is_left(self, name: str | None) -> bool:
        return name != self._asked and name not in self._failed

    @property
    def _asked(self) -> str | None:
        return self.choice.name if self._chosen else self.current
