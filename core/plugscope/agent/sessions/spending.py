"""What requests use: a session's running totals, and the budgets of a turn and of those around it.

What has been spent of a budget is in its turn's row, to which every turn begun inside that one adds. So subagents share
it, on whichever worker they run.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar, Token
from typing import Any, Self

from plugscope.kernel import logger
from plugscope.store import Database, Statement
from plugscope_api import Budget, BudgetExceeded, StoreError, Usage
from plugscope_runtime import uninterruptible, wait

from .records import Request

Limits = tuple[tuple[str, Budget], ...]

_NOTHING = Usage()
_TOTALS = (
    "UPDATE plugscope_sessions SET input = input + ?, output = output + ?, cache_read = cache_read + ?, "
    "cache_write = cache_write + ?, cost = cost + ?, unpriced = unpriced + ? WHERE id = ?"
)
_CHARGE = "UPDATE plugscope_turns SET spent_tokens = spent_tokens + ?, spent_cost = spent_cost + ? WHERE id = ?"
_SPENT = "SELECT spent_tokens, spent_cost FROM plugscope_turns WHERE id = ?"
_UNPRICED = (
    "A model's price is not known, so a budget of ${:g} cannot be kept. Give the model a `cost`, or budget in tokens."
)

_current: ContextVar[Spending | None] = ContextVar("plugscope.spending", default=None)


def enclosing_limits() -> Limits:
    """The budgets that bind the calling code, if it is part of a turn: one of its tools or hooks, or a child's."""
    return spending.limits if (spending := _current.get()) else ()


class Spending:
    """The Meter of one turn or one `generate`. It is an `async with` block, which stores what is left at its end."""

    _token: Token[Spending | None]

    def __init__(
        self, database: Database, session_id: str | None, turn_id: str, request: Request, usage: Usage = _NOTHING
    ) -> None:
        self.usage = usage
        """What its own requests have used."""
        self.limits: Limits = (*request.limits, (turn_id, request.budget)) if request.budget else request.limits
        self.limited = bool(self.limits)
        self._database = database
        around = _current.get()
        self._session_id: str | None = session_id or (around._session_id if around else None)
        self._unstored: list[Usage] = []
        self._owed = _NOTHING
        """What its budgets have yet to be charged in the store."""
        self._charged = _NOTHING

    async def __aenter__(self) -> Self:
        self._token = _current.set(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        _current.reset(self._token)
        if statements := self.take():
            try:
                await uninterruptible(wait(self._database.write(*statements)))
            except StoreError as error:  # it must not hide how the work itself ended
                logger(session=self._session_id).error("usage not stored", error=str(error))

    def add(self, usage: Usage, estimate: Usage | None) -> None:
        """Count one attempt. A budget is charged the `estimate`, if the provider counted nothing."""
        if usage != _NOTHING:
            self.usage += usage
            self._unstored.append(usage)
        if self.limited:
            self._owed += estimate or usage
            self._charged += estimate or usage

    async def check(self, *, more: bool = True) -> None:
        """Raise BudgetExceeded if a budget has been passed; or, where `more` is to be spent, if it has been reached."""
        for turn_id, budget in self.limits:
            spent = self._charged  # `generate` has no row, nor has a turn whose session has been removed
            for tokens, cost in await self._database.read(_SPENT, turn_id):
                spent = Usage(tokens, cost=cost) + self._owed
            tokens, cost = _tokens(spent), _cost(spent)
            if budget.tokens is not None and (tokens >= budget.tokens if more else tokens > budget.tokens):
                raise BudgetExceeded(f"{tokens:,} tokens have been used, of a budget of {budget.tokens:,}.")
            if budget.cost is not None and cost is None:
                raise BudgetExceeded(_UNPRICED.format(budget.cost))
            if budget.cost is not None and cost is not None and (cost >= budget.cost if more else cost > budget.cost):
                raise BudgetExceeded(f"${cost:g} has been spent, of a budget of ${budget.cost:g}.")

    def take(self, condition: str = "", *values: Any) -> Sequence[Statement]:
        """The statements that store what has been counted since the last call, each ending in the condition."""
        statements: list[Statement] = []
        if self._unstored and self._session_id:
            total, costs = sum(self._unstored, _NOTHING), [usage.cost for usage in self._unstored]
            counts = total.input, total.output, total.cache_read, total.cache_write
            row = (*counts, float(sum(filter(None, costs))), costs.count(None), self._session_id, *values)
            statements.append((_TOTALS + condition, row))
        if self.limited and self._owed != _NOTHING:
            charge = _tokens(self._owed), _cost(self._owed)  # adding NULL leaves the cost unknown for good
            statements += [(_CHARGE + condition, (*charge, turn_id, *values)) for turn_id, _ in self.limits]
        self._unstored, self._owed = [], _NOTHING
        return statements


def _tokens(usage: Usage) -> int:
    return usage.input + usage.output + usage.cache_read + usage.cache_write


def _cost(usage: Usage) -> float | None:
    return 0.0 if usage == _NOTHING else usage.cost
