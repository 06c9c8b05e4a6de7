"""What people have been asked and have yet to answer."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, Protocol, cast, get_args

import anyio
from attrs import evolve

from plugscope.kernel import EventBus
from plugscope_api import (
    Answer,
    Answers,
    InvalidAnswers,
    PermissionAnswered,
    Question,
    Reject,
    UnknownQuestion,
    waiting_for_person,
)
from plugscope_runtime import Scope
from plugscope_runtime.lowlevel import awaitable, is_pending

from .questions import Answered as Answered
from .questions import Questions, new_question_id

MAX_ANSWER_CHARACTERS = 100_000


class StoredCall(Protocol):
    """A model's call. The store knows whether it has begun, so until then any worker can take it up."""

    id: str
    resumed: bool
    """Whether its tool has run before, and was stopped to be run again."""
    rejected: bool
    """Whether a person has refused it, and given the model no reason."""

    @property
    def goes_on(self) -> bool:
        """Whether it is being stopped only to take the whole path again later, and so has yet to settle."""

    def repeats(self, times: int) -> bool:
        """Whether the calls just before it in its turn, so many of them, had the same tool and input."""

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
        with waiting_for_person():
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
                    await self.settle(question.id, *as_answered(question, given))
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


def as_answered(question: Question, given: object, message: str | None = None) -> Answered:
    """What somebody said, as it is stored: a form's answers are the message, in JSON. Raises ValueError."""
    if isinstance(given, Reject):
        return "reject", given.message
    if isinstance(given, Answers):
        return "once", json.dumps(_filled(question, given.values))
    if given not in get_args(Answer):
        raise ValueError(f'the answer to a permission question is "once", "always" or "reject", not {given!r}')
    if question.form and given != "reject":  # from somebody who knows nothing of forms
        return as_answered(question, Answers([message or (), *[()] * (len(question.form) - 1)]))
    return cast("Answer", given), message


def _filled(question: Question, values: Sequence[str | Sequence[str]]) -> list[list[str]]:
    if not question.form:
        raise InvalidAnswers(f'{question.id} has no form. It asks for permission: reply "once", "always" or "reject".')
    if isinstance(values, str) or len(values) != len(question.form):
        raise InvalidAnswers(f"{question.id} takes a list of {len(question.form)} answers, one for each field")
    filled = [[each] if isinstance(each, str) else [*each] for each in values]
    for number, (field, answers) in enumerate(zip(question.form, filled, strict=True), 1):
        if not all(isinstance(each, str) for each in answers) or (len(answers) > 1 and not field.multiple):
            raise InvalidAnswers(f"field {number} takes {'a list of texts' if field.multiple else 'one text'}")
        if sum(map(len, answers)) + len(answers) > MAX_ANSWER_CHARACTERS:
            raise InvalidAnswers(f"the answer to field {number} is over {MAX_ANSWER_CHARACTERS:,} characters")
    return filled
