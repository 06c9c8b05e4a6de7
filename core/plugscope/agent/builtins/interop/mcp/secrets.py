"""What in a server's record may be secret, and so is kept out of errors and logs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from urllib.parse import unquote

from plugscope_api import McpServer

_SHORTEST = 6
_SHORTEST_NAMED = 3  # below that it is a switch, as in USE_AUTH=1
_NAMES_ONE = re.compile("auth|credential|header|key|pass|secret|token", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"([\w.-]+)=(.*)", re.DOTALL)
_URL = re.compile(r"(?:[\w.-]+=)?[\w+.:-]+://")


def secrets_of(server: McpServer) -> set[str]:
    given = {**server.environment, **server.headers}
    named = [*(value for name, value in given.items() if _NAMES_ONE.search(name)), *_secret_arguments(server.command)]
    named += [server.oauth.client_secret] if server.oauth and server.oauth.client_secret else []
    values = [*server.environment.values(), *server.headers.values(), *named]
    for url in [server.url] if server.url else filter(_URL.match, server.command):
        values += [url, *re.split(r"[/?&=:@#]", url.partition("//")[2])]
    values += map(unquote, [*values])
    long = {part for value in values for part in (value, *value.split()) if len(part) >= _SHORTEST}
    return long | {value for value in named if len(value) >= _SHORTEST_NAMED}


def _secret_arguments(command: Sequence[str]) -> Iterator[str]:
    """As in `--token x` and `API_KEY=x`. The others stay, since an error is often about a path or a package's name."""
    for name, value in os.environ.items():  # which `{env:TOKEN}` may have put anywhere
        if _NAMES_ONE.search(name) and len(value) >= _SHORTEST and any(value in word for word in command):
            yield value
    for before, word in pairwise(command):
        if before.startswith("-") and "=" not in before and _NAMES_ONE.search(before):
            yield word
        if (assignment := _ASSIGNMENT.fullmatch(word)) and _NAMES_ONE.search(assignment[1]):
            yield assignment[2]
