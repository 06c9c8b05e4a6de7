"""What in a server's record may be secret, and so is kept out of errors and logs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from urllib.parse import unquote

from plugscope_api import McpServer

_SHORTEST = 6
_NAMES_ONE = re.compile("auth|credential|header|key|pass|secret|token", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"([\w.-]+)=(.*)", re.DOTALL)
_URL = re.compile(r"(?:[\w.-]+=)?[\w+.:-]+://")


def secrets_of(server: McpServer) -> set[str]:
    values = [*server.environment.values(), *server.headers.values(), *_secret_arguments(server.command)]
    for url in [server.url] if server.url else filter(_URL.match, server.command):
        values += [url, *re.split(r"[/?&=:@#]", url.partition("//")[2])]
    values += map(unquote, [*values])
    return {part for value in values for part in (value, *value.split()) if len(part) >= _SHORTEST}


def _secret_arguments(command: Sequence[str]) -> Iterator[str]:
    """As in `--token x` and `API_KEY=x`. The others stay, since an error is often about a path or a package's name."""
    for before, word in pairwise(command):
        if before.startswith("-") and "=" not in before and _NAMES_ONE.search(before):
            yield word
        if (assignment := _ASSIGNMENT.fullmatch(word)) and _NAMES_ONE.search(assignment[1]):
            yield assignment[2]
