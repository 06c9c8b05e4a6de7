"""What people have been asked and have yet to answer, and what they have allowed for good."""

from __future__ import annotations

import builtins
import hashlib
import json
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any, Literal, Protocol, get_args

import anyio
from attrs import evolve

from plugscope.kernel import EventBus, Values
from plugscope_api import Answer, Decision, PermissionAnswered, Question, Reject, UnknownQuestion
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import awaitable, is_pending

from .questions import Answered as Answered
from .questions import Questions, new_question_id

_PAGE = 1000


class StoredCall(Protocol):
    """A model's call. The store knows whether it has begun, so until then any worker can take it up."""

    id: str
    rejected: bool
    """Whether a person has refused it, and given the model no reason."""

    @property
    def goes_on(self) -> bool:
        """Whether it is being stopped only to take the whole path again later, and so has yet to settle."""

    async def answer(self, question: Question, *, queue: bool) -> Answered | None:
        """The answer to a question that is put before the call begins, if it has been stored or is to be queued."""

    async def begin(self, id: str, *, resumable: bool) -> None:
        """Return if the tool of the call with this id, which is this one or one within it, may start now."""


stored_call: ContextVar[StoredCall | None] = ContextVar("plugscope.call", default=None)
"""The model's call that the running code is part of."""


class Pending:
    """The questions that are waiting, on any worker."""

    def __init__(self, events: EventBus, questions: Questions) -> None:
        self._events = events
        self._questions = questions

    async def list(
        self,
        naming: Collection[str] = (),
        *,
        session_id: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[Question]:
        """The waiting questions that come after the one with this id. See `Questions.list` for `naming`."""
        return await self._questions.list(naming, session_id, after, limit)

    async def get(self, id: str) -> Question:
        """The waiting question with this id. Raises UnknownQuestion."""
        if (question := await self._questions.get(id)) is None:
            raise unknown(id)
        return question

    async def ask(
        self, question: Question, who: Callable[[Question], Any] | Literal["queue"] | None
    ) -> Answered | None:
        """The answer, or None if there is nobody to ask. The question is given its id here."""
        question = evolve(question, id=new_question_id())
        call = stored_call.get()
        call = call if call and call.id == question.call_id else None
        answered = await call.answer(question, queue=who == "queue") if call else None
        if answered is None and who is not None:
            answered = await self._ask_here(question, who if callable(who) else None)
        if call and answered == ("reject", None):
            call.rejected = True
        return answered

    async def _ask_here(self, question: Question, callback: Callable[[Question], Any] | None) -> Answered:
        """Wait in memory for the callback or for `settle`, whichever gives an answer first."""
        here, waiting = self._events.location, anyio.CancelScope()
        heard: Answered | None = None

        async def listen() -> None:
            nonlocal heard
            heard = await self._questions.answered(question.id)
            waiting.cancel()

        async def publish() -> None:
            await self._questions.add(question, self._events)
            scope.defer(announce)

        def announce() -> None:
            self._events.emit(PermissionAnswered(here, question, heard[0] if heard else "withdrawn"))

        async with Scope(question.id) as scope:
            scope.defer(self._questions.remove, question.id)
            async with Scope("asking") as asking:
                asking.defer(publish)  # no cancellation cuts a finalizer short, and what is asked must be seen to end
            scope.spawn(listen)
            with waiting:
                if callback is not None:
                    given = callback(question)
                    given = await awaitable(given) if is_pending(given) else given
                    answer, message = ("reject", given.message) if isinstance(given, Reject) else (given, None)
                    await self.settle(question.id, checked(answer), message)
                await anyio.sleep_forever()
        assert heard is not None
        return heard

    async def settle(self, id: str, answer: Answer, message: str | None = None) -> bool:
        """Answer a question, and say whether it was still waiting."""
        question = await self._questions.get(id)
        return question is not None and await self._questions.answer(question, answer, message, self._events)


def unknown(id: str) -> UnknownQuestion:
    """The error for a question that is not waiting."""
    return UnknownQuestion(f"no question {id!r} is waiting: it may have been answered or withdrawn")


def checked(answer: Any) -> Answer:
    """An answer, once it is known to be one. Raises ValueError."""
    if answer not in get_args(Answer):
        raise ValueError(f'the answer to a permission question is "once", "always" or "reject", not {answer!r}')
    known: Answer = answer
    return known


class Saved:
    """The stored "always" answers. Each covers one action on one resource, taken as text and never as a pattern."""

    def __init__(self, values: Values) -> None:
        self._values = values

    async def covers(self, need: Decision) -> bool:
        """Whether this has been allowed for good."""
        return await self._values.get(_key(need.action, need.resource)) is not None

    async def add(self, need: Decision) -> None:
        """Allow this for good."""
        await self._values.set(_key(need.action, need.resource), [need.action, need.resource])

    async def remove(self, action: str, resource: str) -> None:
        """Take an answer back."""
        await self._values.remove(_key(action, resource))

    async def list(self) -> list[tuple[str, str]]:
        """Each answer's action and resource, sorted."""
        rows: list[tuple[str, Any]] = []
        while page := await self._values.scan("", rows[-1][0] if rows else None, _PAGE):
            rows += page
        return sorted((action, resource) for _, (action, resource) in rows)


def _key(action: str, resource: str) -> str:
    return hashlib.sha256(json.dumps([action, resource]).encode()).hexdigest()
