"""The merged config as a person may see it: each value with its file, and no secrets."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from attrs import frozen

from plugscope_api.lowlevel import MASK, without_secrets

from .located import Located, Steps, dotted
from .merging import accumulates, merge
from .records import Document

# Keys turn up under any name in these, so they are masked whole.
_SECRET_PLACES = ("headers", "environment", "settings", "options", "body", "client_secret")
_HARMLESS = ("baseURL", "temperature", "top_p", "reasoningEffort")
_URL = re.compile(r"([a-z][a-z0-9+.-]{0,20}://)(?:[^/]*@)?([^/?#\s]*)(.*)", re.IGNORECASE | re.DOTALL)
_PLAIN_PATH = re.compile(r"(?:/[\w.-]{0,19})*")


@frozen
class Setting:
    """One value of the merged config, with its dotted key and its file."""

    key: str
    value: Any
    file: str


@frozen
class Leaf:
    """A masked value, and the file that gave it."""

    value: Any
    file: str


def settings_of(documents: Sequence[Document]) -> list[Setting]:
    """The merged config, one value at a time."""
    leaves = leaves_of(documents)
    return [Setting(dotted([_written(step) for step in steps]), leaf.value, leaf.file) for steps, leaf in leaves]


def leaves_of(documents: Sequence[Document], under: Steps = ()) -> list[tuple[Steps, Leaf]]:
    """Each value that the merge keeps, masked and with its file."""
    trees = (_leaves(_toward(under, document.data), (), document.file) for document in documents)
    return [(steps, leaf) for steps, leaf in _flatten(reduce(merge, trees, {}), ()) if steps[: len(under)] == under]


def _toward(steps: Steps, value: Any) -> Any:
    """Without the branches that lead elsewhere. A `type` stays, since merging looks at it."""
    if not steps or not isinstance(value, dict):
        return value
    return {key: _toward(steps[1:], value[key]) for key in (steps[0], "type") if key in value}


def _leaves(value: Any, steps: Steps, file: str) -> Any:
    if isinstance(value, dict):
        return {key: _leaves(item, (*steps, key), file) for key, item in value.items()}
    if isinstance(value, list) and accumulates(steps):
        if steps[-1] in ("permissions", "policies"):
            value = [{key: rule[key] for key in ("action", "resource", "effect")} for rule in value]
        return [Leaf(_masked(item, steps), file) for item in value]
    return Leaf(_masked(value, steps), file)


def _flatten(value: Any, steps: Steps) -> Iterator[tuple[Steps, Leaf]]:
    if isinstance(value, Leaf):
        yield steps, value
    else:
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(item, (*steps, step))


def _masked(value: Any, steps: Steps) -> Any:
    if isinstance(value, dict):
        return {_written(key): _masked(item, (*steps, key)) for key, item in value.items()}
    if isinstance(value, list):
        if steps[0] == "mcp":  # a command, whose arguments may be keys
            return [_masked(value[0], steps), *(MASK for _ in value[1:])] if value else []
        return [_masked(item, steps) for item in value]
    if (
        isinstance(value, Located)
        and value.written is not None
        and re.fullmatch(r"(Bearer )?\{[^{}]*\}", value.written)
    ):
        return value.written
    if not isinstance(value, bool) and steps[-1] not in _HARMLESS and any(s in _SECRET_PLACES for s in steps[1:]):
        return MASK
    if isinstance(value, str) and steps[-1] in ("url", "baseURL", "repository", "package"):
        text = _written(value)
        # In a package's name, what follows `@` is its version.
        return _URL.sub(_masked_url, text) if "://" in text or steps[-1] == "package" else without_secrets(text)
    return _written(value)


def _masked_url(url: re.Match[str]) -> str:
    scheme, host, rest = url.groups()
    if "@" in rest:  # what looks like the host may be the start of a password that holds a slash
        return scheme + MASK
    return scheme + host + (rest if _PLAIN_PATH.fullmatch(rest) else f"/{MASK}")


def _written(value: Any) -> Any:
    return str(value.written or value) if isinstance(value, Located) else value
