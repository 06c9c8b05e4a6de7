"""Puts permission questions to the person at the terminal."""

import os
import sys
from collections.abc import Callable
from typing import Any

import anyio

from plugscope_api import Answer, Question, Reject

from .terminal import complain

_ANSWERS: dict[str, Answer] = {"y": "once", "yes": "once", "a": "always", "always": "always"}


def terminal_asker() -> Callable[[Any], Any] | None:
    """The Host's `ask=`, or None where nobody can answer."""
    if not (os.isatty(0) and sys.stderr.isatty()):
        return None
    one_at_a_time = anyio.Lock()

    async def ask(question: Question) -> Answer | Reject:
        import termios

        async with one_at_a_time:
            termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the question is no answer to it
            lines = ["", f"{question.agent or 'You'} called {question.tool}, which needs permission:"]
            for need in question.needs:
                lines += (f"  {need.action}: {need.resource}", f"    by the rule: {need.rule}")
            for each in lines:  # marked, so that a text of several lines cannot pass for the prompt's own
                complain(each.replace("\n", "\n  | "))
            complain("Allow it? [y]es, [a]lways, [N]o, or say what to do instead: ", end="")
            await anyio.wait_readable(0)  # unlike a thread in input(), this can be cancelled
            line = os.read(0, 4096).decode(errors="replace").strip()
        if line.lower() in ("", "n", "no"):
            return "reject"
        return _ANSWERS.get(line.lower()) or Reject(line)

    return ask
