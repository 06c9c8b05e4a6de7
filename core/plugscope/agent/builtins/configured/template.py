"""Fills a command's template. It is read once, so nothing in the arguments or in a command's output is syntax."""

from __future__ import annotations

import re
import shlex
from collections.abc import Awaitable, Callable
from itertools import islice

from plugscope.kernel import MAX_BYTES
from plugscope_api import CommandError

from ...config.templates import ARGUMENT, MENTION, SHELL

MAX_PLACEHOLDERS = 200
_LONGEST_FOR_SHELL = 100_000  # the shell tool takes no longer command
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")
_CLOSED_EXPANSION = re.compile(r"""\$\([^()'"\\#<]*\)|\$\{\w+\}""")
_OWN_QUOTING = re.compile(r"""\$[({\['"]|<<|\(\(|\[\[|(?<![^\s;&|()])#|\$$""")


def positional(arguments: str, count: int) -> list[str]:
    """What `$1` to `$count` stand for: a word or a quoted phrase each, and for the last the rest, as it was typed."""
    return [_phrase(typed) for typed in _split(arguments, count)]


class Template:
    def __init__(self, text: str, arguments: str) -> None:
        """Raises CommandError."""
        names = ARGUMENT.findall(text)
        if len(names) > MAX_PLACEHOLDERS:
            raise CommandError(f"The command's template is over the limit of {MAX_PLACEHOLDERS} placeholders.")
        numbered = _split(arguments, max((int(name) for name in names if name.isdigit()), default=0))
        self._text = text
        self._typed = {str(number): typed for number, typed in enumerate(numbered, 1)} | {"ARGUMENTS": arguments}
        self._appended = f"\n\n{arguments}" if arguments.strip() and not names else ""
        if sum(len(self._typed[name]) for name in names) > MAX_BYTES:
            raise CommandError(f"With these arguments, the command's prompt would be over {MAX_BYTES >> 20} MiB.")

    async def fill(self, run: Callable[[str], Awaitable[str]]) -> str:
        """`run` gives a shell command's output."""
        parts = SHELL.split(self._text)  # text and commands, by turns
        commands = [*map(self._command, parts[1::2])]
        parts[0::2] = map(self._plain, parts[0::2])
        parts[1::2] = [await run(command) for command in commands]
        return "".join(parts) + self._appended

    def mentions(self) -> list[str]:
        """The paths that the template names with `@`."""
        return [*dict.fromkeys(map(self._plain, MENTION.findall(SHELL.sub(" ", self._text))))]

    def _plain(self, text: str) -> str:
        return ARGUMENT.sub(self._value, text)

    def _value(self, placeholder: re.Match[str]) -> str:
        typed = self._typed[placeholder[1]]
        return typed if placeholder[1] == "ARGUMENTS" else _phrase(typed)

    def _command(self, command: str) -> str:
        def quoted(placeholder: re.Match[str]) -> str:
            text = self._value(placeholder)
            # A letter stands in for each, so that a backslash before one still has something to escape.
            before = _CLOSED_EXPANSION.sub("x", ARGUMENT.sub("x", command[: placeholder.start()]))
            quote = _open_quote(before)
            if quote == "\\":
                return placeholder[0]
            if len(text) > _LONGEST_FOR_SHELL:
                raise CommandError(f"{placeholder[0]} is over {_LONGEST_FOR_SHELL:,} characters: too long for a shell.")
            if not text or shlex.quote(text) == text:
                return text
            if _OWN_QUOTING.search(before):
                raise CommandError(
                    f"{placeholder[0]} cannot be quoted safely where it stands in `{command}`. Give it a plain word, "
                    "or move it out of the substitution."
                )
            if quote:
                return f"{quote}{shlex.quote(text)}{quote}"
            return shlex.join(map(_unquoted, _WORD.finditer(self._typed[placeholder[1]])))

        return ARGUMENT.sub(quoted, command)


def _split(arguments: str, count: int) -> list[str]:
    words = [*islice(_WORD.finditer(arguments), count)]
    typed = [word[0] for word in words] + [""] * (count - len(words))
    if words and len(words) == count:
        typed[-1] = arguments[words[-1].start() :].rstrip()
    return typed


def _phrase(typed: str) -> str:
    """One quoted phrase loses its quotes."""
    word = _WORD.match(typed)
    return _unquoted(word) if word and word.end() == len(typed) else typed


def _unquoted(word: re.Match[str]) -> str:
    return "".join(filter(None, word.groups()))


def _open_quote(text: str) -> str:
    """The quote that is open at the end of some shell text; or a backslash, if one is waiting for a character."""
    quote, escaped = "", False
    for character in text:
        if escaped:
            escaped = False
        elif character == "\\" and quote != "'":
            escaped = True
        elif character in "'\"" and quote in ("", character):
            quote = "" if quote else character
    return "\\" if escaped else quote
