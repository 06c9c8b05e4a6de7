"""Puts questions to the person at the terminal."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import anyio

from plugscope_api import Answer, Answers, FormField, Question, Reject

from .terminal import brief, complain

_INPUT_SHOWN = 1000
_ANSWERS: dict[str, Answer] = {"y": "once", "yes": "once", "a": "always", "always": "always"}


def terminal_asker() -> Callable[[Any], Any] | None:
    """The Host's `ask=`, or None where nobody can answer."""
    if not (os.isatty(0) and sys.stderr.isatty()):
        return None
    one_at_a_time = anyio.Lock()

    async def ask(question: Question) -> Answer | Reject | Answers:
        async with one_at_a_time:
            if question.form:
                return Answers([await _fill(field) for field in question.form])
            line = await _put(_describe(question), "Allow it? [y]es, [a]lways, [N]o, or say what to do instead: ")
        if line.lower() in ("", "n", "no"):
            return "reject"
        return _ANSWERS.get(line.lower()) or Reject(line)

    return ask


def _describe(question: Question) -> Iterator[str]:
    yield f"{question.agent or 'You'} called {question.tool}, which needs permission:"
    if question.input:
        yield f"  with {brief(question.input, _INPUT_SHOWN)}"
    for need in question.needs:
        yield f"  {need.action}: {need.resource}"
        if need.folders:
            yield f"    in: {', '.join(need.folders)}"
        yield f"    by the rule: {need.rule}"
    if question.message:
        yield f"  {question.message}"


async def _fill(field: FormField) -> list[str]:
    options = {str(number): option for number, option in enumerate(field.options, 1)}
    lines = [f"The agent asks: {field.question}"]
    lines += (f"  {number}. {': '.join(filter(None, (o.label, o.description)))}" for number, o in options.items())
    choice = f", or {'numbers' if field.multiple else 'a number'}" if options else ""
    line = await _put(lines, f"Your answer{choice} (Enter skips): ")
    numbers = line.replace(",", " ").split() if field.multiple else [line]
    if all(number in options for number in numbers):
        return [options[number].label for number in dict.fromkeys(numbers)]
    return [line] if line else []


async def _put(lines: Iterable[str], prompt: str) -> str:
    """Show the lines, and give the one that is typed after the prompt."""
    import termios

    termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    for each in ("", *lines):  # marked, so that a text of several lines cannot pass for the prompt's own
        complain(each.replace("\n", "\n  | "))
    complain(prompt, end="")
    await anyio.wait_readable(0)  # unlike a thread in input(), this can be cancelled
    return os.read(0, 4096).decode(errors="replace").strip()
